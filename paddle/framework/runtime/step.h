// One run of some ops on a place: the kernels to use, and the bad ids that they have met.
#pragma once

#include <vector>

#include "paddle/framework/schema/op_frame.h"
#include "paddle/kernels/backend.h"
#include "paddle/platform/memory/allocator.h"

namespace sparsefluid {

// What a range check is about, kept so that a fault can be put into words later.
struct IdCheck {
  enum Meaning { kRowOf, kKeyOf, kClassOf, kSectionOf };

  const OpDesc* op;          // Null for a screening, which has none of these.
  Span<const Argument> ids;  // Checked as one list. Several are the parts of a fused op.
  Meaning meaning;
  const Argument* container;
  int64_t limit;
};

// Thrown when a screened number is a NaN, or so large that a sum might overflow. Until then, the
// updates queued after the screening have done nothing.
struct SuspectNumber {};

// Reusable, on one thread at a time. Hold a PlaceGuard for its place while using it.
class Step {
 public:
  explicit Step(Place place);

  // Picks the kernels, which a flag may have changed since the last step.
  void Begin() { backend_ = &kernels::BackendFor(place_); }

  Place place() const { return place_; }
  const kernels::Backend& backend() const { return *backend_; }

  // The check's op must live until the next Settle.
  kernels::FaultSink Watch(const IdCheck& check);
  // Queues one quick pass over the floats in `values`, for Settle to report as a SuspectNumber.
  void Screen(const std::vector<Tensor>& values);
  const kernels::FaultSlot* gate() const { return slot_.data(); }

  // Whether it is time to settle, before the fault slot runs out of numbers for checks.
  bool crowded() const { return std::ssize(checks_) > kernels::FaultSlot::kMaxChecks / 2; }

  // Throws the earliest fault since the last call, if any. On CUDA, waits if a check is queued.
  void Settle();
  // Settles, and waits for all queued work.
  void Finish();

 private:
  void ClearSlot();

  Place place_;
  const kernels::Backend* backend_ = nullptr;
  Scratch<kernels::FaultSlot> slot_;
  std::vector<IdCheck> checks_;
};

}  // namespace sparsefluid
