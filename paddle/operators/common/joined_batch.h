// For ops whose result depends on where a rank's part lies in the batch of the whole job.
#pragma once

#include "paddle/distributed/process_group.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {

inline OpSchema& AddOffsets(OpSchema& schema) {
  return schema.Input("Offsets",
                      "Set by sharding: where each rank's numbers start in the joined batch, and "
                      "where all end.",
                      {.elements = Elements::kIds, .optional = true, .training_only = true});
}

// In the kernel's own memory. Null without Offsets.
inline const int64_t* OwnOffset(const KernelContext& c) {
  if (!c.Has("Offsets")) return nullptr;
  const ProcessGroup& group = ProcessGroup::Current();
  const Tensor& offsets = c.Values("Offsets");
  Require(offsets.numel() == group.size() + 1, c.In("Offsets"), " does not fit the job");
  return offsets.data<int64_t>() + group.rank();
}

}  // namespace sparsefluid::operators
