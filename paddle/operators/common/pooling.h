// What the ops over sequences share with the fused ops that pool.
#pragma once

#include <algorithm>

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/kernels/math/bags.h"

namespace sparsefluid::operators {

// A feed may bring a LoD that its variable does not declare, so only a run can miss one.
inline void RequireSequences(const Argument& ragged) {
  Require(ragged.meta.lod == nullptr || ragged.meta.lod_level > 0, ragged,
          " has no LoD to find sequences by; feed ids as a LoDTensor or a (values, offsets) pair");
}

inline void RequireWeightsFor(const Argument& weights, const Argument& rows) {
  const int64_t count = rows.meta.dims[0];
  Require(weights.meta.dims.Fits({count, 1}) || weights.meta.dims.Fits({count}), weights,
          " has shape ", weights.meta.dims, ", but there are ", count, " rows to weigh");
}

// One row for each innermost sequence of `rows`, which has the LoD of `source`.
inline VarMeta PooledMeta(VarMeta rows, const Argument& source) {
  RequireSequences(source);
  rows.dims[0] = rows.lod != nullptr ? rows.lod->sequence_count() : kUnknown;
  rows.lod_level = std::max(rows.lod_level - 1, 0);
  return rows;
}

inline kernels::Bags BagsOf(const VarMeta& rows, kernels::Pooling pooling) {
  if (pooling == kernels::Pooling::kNone) return {};
  return {rows.lod->placed_innermost(), pooling, rows.lod->longest_sequence()};
}

// For a fused op.
inline OpSchema& AddPooling(OpSchema& schema) {
  return schema.Attr("pooling", std::vector<int32_t>(), "Each lookup's kernels::Pooling.")
      .Input("Weights", "Of the lookups that have them.", {.list = true, .optional = true})
      .Attr("weights_at", std::vector<int32_t>(), "For each lookup, its entry of Weights or -1.");
}

// Null if lookup `i` of a fused op has none.
inline const Argument* WeightsOf(const OpContext& c, size_t i) {
  const int32_t entry = c.Attr<std::vector<int32_t>>("weights_at").at(i);
  return entry >= 0 ? &c.Inputs("Weights").at(entry) : nullptr;
}

template <class T>
const T* WeightsAt(const KernelContext& c, size_t i) {
  const Argument* const weights = WeightsOf(c, i);
  return weights != nullptr ? c.Values(*weights).data<T>() : nullptr;
}

// Entry `i` of a fused op's lists of padding.
inline kernels::Padding PaddingAt(const OpContext& c, size_t i) {
  return {c.Attr<std::vector<int32_t>>("is_padded").at(i) != 0,
          c.Attr<std::vector<int64_t>>("padding_ids").at(i)};
}

// The pooling of lookup `i` in a fused op.
inline kernels::Pooling PoolingAt(const OpContext& c, size_t i, const VarMeta& ids) {
  const auto& all = c.Attr<std::vector<int32_t>>("pooling");
  Require(i < all.size() && (all[i] == 0 || ids.dims.row_size() == 1),
          "each lookup needs a pooling, and a pooled one needs one id in each row");
  return static_cast<kernels::Pooling>(all[i]);
}

}  // namespace sparsefluid::operators
