// What both halves of a table's fused step ask of a `sequence_pool`, or of its gradient op.
#pragma once

#include "paddle/kernels/math/bags.h"
#include "paddle/passes/dataflow.h"

namespace sparsefluid {

inline kernels::Pooling PoolingOf(const OpDesc& pool) {
  return kernels::PoolingNamed(AttrOf<std::string>(pool, "pooltype"));
}

// Fused kernels add up whole rows of the table, not several side by side.
inline bool CanAbsorb(const Dataflow& flow, const OpDesc& lookup, const OpDesc& pool) {
  return flow.var(InputOf(lookup, "Ids")).dims.row_size() == 1 && IsASum(PoolingOf(pool)) &&
         (!pool.inputs.contains("Weights") || flow.IsAssignedOnce(InputOf(pool, "Weights")));
}

// Null stands for a lookup that is not pooled.
inline void AppendPooling(OpDesc& fused, const OpDesc* pool) {
  AppendTo(fused, "pooling",
           static_cast<int32_t>(pool != nullptr ? PoolingOf(*pool) : kernels::Pooling::kNone));
  if (pool == nullptr || !pool->inputs.contains("Weights"))
    return AppendTo<int32_t>(fused, "weights_at", -1);
  AppendTo(fused, "weights_at", static_cast<int32_t>(fused.inputs["Weights"].size()));
  fused.inputs["Weights"].push_back(InputOf(*pool, "Weights"));
}

}  // namespace sparsefluid
