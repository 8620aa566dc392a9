// What `sequence_pool` shares with the fused ops that pool.
#pragma once

#include <algorithm>

#include "paddle/framework/op_frame.h"
#include "paddle/kernels/bags.h"

namespace sparsefluid::operators {

// One row for each innermost sequence of `rows`, which has the LoD of `source`.
inline VarMeta PooledMeta(VarMeta rows, const Argument& source) {
  // A feed may bring a LoD that its variable does not declare, so only a run can miss one.
  Require(rows.lod == nullptr || rows.lod_level > 0, source,
          " has no LoD to pool by; feed ids as a LoDTensor or a (values, offsets) pair");
  rows.dims[0] = rows.lod != nullptr ? rows.lod->sequence_count() : kUnknown;
  rows.lod_level = std::max(rows.lod_level - 1, 0);
  return rows;
}

inline kernels::Bags BagsOf(const VarMeta& rows, kernels::Pooling pooling) {
  if (pooling == kernels::Pooling::kNone) return {};
  return {rows.lod->placed_innermost(), pooling};
}

inline OpSchema& AddPoolingAttr(OpSchema& schema) {
  return schema.Attr("pooling", std::vector<int32_t>(), "Each lookup's kernels::Pooling.");
}

// Of lookup `i` in a fused op.
inline kernels::Pooling PoolingAt(const OpContext& c, size_t i, const VarMeta& ids) {
  const auto& all = c.Attr<std::vector<int32_t>>("pooling");
  Require(i < all.size() && (all[i] == 0 || ids.dims.row_size() == 1),
          "each lookup needs a pooling, and a pooled one needs one id in each row");
  return static_cast<kernels::Pooling>(all[i]);
}

}  // namespace sparsefluid::operators
