#include "paddle/framework/runtime/step.h"

#include "paddle/framework/runtime/elementwise_chain.h"
#include "paddle/framework/runtime/finite.h"
#include "paddle/kernels/dense_kernels.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

std::string Explain(const IdCheck& check, const Argument& ids, const kernels::Fault& fault) {
  const bool is_unsigned = !ids.meta.is_sparse() && ids.meta.dtype == DType::kUInt64;
  const std::string found =
      Str(ids.slot, ids.meta.is_sparse() ? ".rows[" : "[", fault.position, "] is ",
          is_unsigned ? Str(static_cast<uint64_t>(fault.id)) : Str(fault.id), " (in \"", ids.name,
          "\"), but ");
  switch (check.meaning) {
    case IdCheck::kRowOf:
      return Str(found, *check.container, " has ", check.limit, " rows");
    case IdCheck::kKeyOf:
      return Str(found, *check.container, " has no such key");
    case IdCheck::kDivisorOf:
      return Str(found, "the integers of ", *check.container, " cannot be divided by zero");
    case IdCheck::kClassOf:
      return Str(found, *check.container, " has ", check.limit, " classes");
    case IdCheck::kLengthOf:
      return Str(found, "the sequences of ", *check.container, " have ", check.limit - 1, " rows");
    case IdCheck::kPlaceIn:
      return Str(found, *check.container, " has shape ", check.container->meta.dims);
    case IdCheck::kChoiceOf:
      return Str(found, "it must be in [0, ", check.limit, ")");
    case IdCheck::kProbability:
      return Str("row ", fault.position, " of ", ids, " is not a probability, from 0 to 1");
    case IdCheck::kSectionOf:
      break;
  }
  return Str(found, "its height and sections allow only ids in [0, ", check.limit, ")");
}

template <class T>
void ScreenAs(const kernels::FloatKernels<T>& math, const std::vector<Tensor>& values,
              kernels::FaultSink sink) {
  std::vector<Span<const T>> lists;
  for (const Tensor& tensor : values) {
    if (tensor.defined() && tensor.dtype() == DTypeOf<T>()) lists.push_back(tensor.span<const T>());
  }
  math.dense->CheckMagnitudes(SpanOf(lists), SafeMagnitude<T>(), sink);
}

}  // namespace

Step::Step(Place place) : place_(place), faults_(place, 1) { ClearFaults(); }

kernels::FaultSink Step::Watch(const IdCheck& check) {
  Require(std::ssize(checks_) < kernels::FaultCell::kMaxChecks, "one op makes too many id checks");
  checks_.push_back(check);
  return {faults_.data(), std::ssize(checks_) - 1};
}

void Step::Screen(const std::vector<Tensor>& values) {
  const kernels::FaultSink sink = Watch({});
  ScreenAs(backend().float32, values, sink);
  ScreenAs(backend().float64, values, sink);
}

void Step::ThrowIfFaulted() {
  if (checks_.empty()) return;
  const kernels::FaultCell faults =
      place_.is_cpu() ? *faults_.data() : ReadBack(place_, faults_.data());
  if (!faults.tripped()) return checks_.clear();
  const IdCheck check = checks_.at(faults.fault().check);
  checks_.clear();
  ClearFaults();
  if (check.op == nullptr) throw SuspectNumber();
  kernels::Fault fault = faults.fault();
  int64_t part = 0;
  for (; part + 1 < check.ids.size && fault.position >= check.ids[part].meta.dims.numel(); ++part) {
    fault.position -= check.ids[part].meta.dims.numel();
  }
  FailIn(*check.op, Explain(check, check.ids[part], fault), check.first_part + part);
}

void Step::Finish() {
  if (checks_.empty() && !place_.is_cpu()) gpu::Wait();
  ThrowIfFaulted();
}

void Step::RunChain() { chain_->Run(); }

void Step::ClearFaults() {
  SetBytes(place_, faults_.data(), kernels::FaultCell::kClearByte, sizeof(kernels::FaultCell));
}

}  // namespace sparsefluid
