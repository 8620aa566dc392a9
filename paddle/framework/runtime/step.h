// One run of some ops on a place: the kernels to use, and the faults that they report. A fault,
// such as an id out of range, is recorded in a FaultCell and thrown later, so that CUDA need not
// wait.
#pragma once

#include <functional>
#include <vector>

#include "paddle/base/precision.h"
#include "paddle/framework/schema/op_frame.h"
#include "paddle/kernels/backend.h"
#include "paddle/platform/memory/allocator.h"

namespace sparsefluid {

class ElementwiseChain;

// What a range check is about, kept so that a fault can be put into words later.
struct IdCheck {
  enum Meaning {
    kRowOf,
    kKeyOf,
    kClassOf,
    kDivisorOf,
    kLengthOf,
    kPlaceIn,
    kChoiceOf,
    kSectionOf,
    kProbability
  };

  const OpDesc* op;          // Null for a screening, which has none of these.
  Span<const Argument> ids;  // Checked as one list. Several are the parts of a fused op.
  Meaning meaning;
  const Argument* container;
  int64_t limit;
  int64_t first_part = 0;  // The part of the op that the first of `ids` belongs to.
};

// Thrown when a screened number is a NaN, or so large that a sum might overflow. Until then, the
// updates queued after the screening have done nothing.
struct SuspectNumber {};

// Calls of kernels, with their arguments, that can be made again.
using Tape = std::vector<std::function<void()>>;

// Reusable, on one thread at a time. Hold a PlaceGuard for its place while using it.
class Step {
 public:
  explicit Step(Place place);

  // Picks the kernels, which a flag may have changed since the last step.
  void Begin(Precision precision = Precision::kFloat32) {
    backend_ = &kernels::BackendFor(place_);
    precision_ = precision;
  }

  Place place() const { return place_; }
  const kernels::Backend& backend() const { return *backend_; }
  Precision precision() const { return precision_; }

  // Makes a call of a kernel, or while there is a tape, only adds it to that. So `call` must own
  // all that it needs but the kernel's memory.
  template <class Call>
  void Launch(Call call) {
    if (chain_ != nullptr) RunChain();
    tape_ != nullptr ? void(tape_->emplace_back(std::move(call))) : call();
  }
  void set_tape(Tape* tape) { tape_ = tape; }

  // While there is a chain, elementwise calls may be left in it, and Launch makes those first.
  ElementwiseChain* chain() const { return chain_; }
  void set_chain(ElementwiseChain* chain) { chain_ = chain; }
  // Makes the calls of the chain, if there is one, and goes on without it.
  void EndChain() {
    if (chain_ != nullptr) RunChain();
    chain_ = nullptr;
  }

  // The check's op must live until the next ThrowIfFaulted.
  kernels::FaultSink Watch(const IdCheck& check);
  // Queues one quick pass over the floats in `values`, for ThrowIfFaulted to report as a
  // SuspectNumber.
  void Screen(const std::vector<Tensor>& values);
  // Updates in place read it, and do nothing once it holds a fault.
  const kernels::FaultCell* gate() const { return faults_.data(); }

  // Whether to call ThrowIfFaulted now, before the fault cell runs out of numbers for checks.
  bool crowded() const { return std::ssize(checks_) > kernels::FaultCell::kMaxChecks / 2; }

  // Throws the earliest fault since the last call, if any. On CUDA, waits if a check is queued.
  void ThrowIfFaulted();
  // The same, and waits for all queued work.
  void Finish();

 private:
  void ClearFaults();
  void RunChain();

  Place place_;
  const kernels::Backend* backend_ = nullptr;
  Precision precision_ = Precision::kFloat32;
  Scratch<kernels::FaultCell> faults_;
  std::vector<IdCheck> checks_;
  Tape* tape_ = nullptr;
  ElementwiseChain* chain_ = nullptr;
};

}  // namespace sparsefluid
