#include "paddle/framework/step.h"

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
    case IdCheck::kClassOf:
      return Str(found, *check.container, " has ", check.limit, " classes");
    case IdCheck::kSectionOf:
      break;
  }
  return Str(found, "its height and sections allow only ids in [0, ", check.limit, ")");
}

}  // namespace

Step::Step(Place place) : place_(place), slot_(place, 1) { ClearSlot(); }

kernels::FaultSink Step::Watch(const IdCheck& check) {
  Require(std::ssize(checks_) < kernels::FaultSlot::kMaxChecks, "one op makes too many id checks");
  checks_.push_back(check);
  return {slot_.data(), std::ssize(checks_) - 1};
}

void Step::Settle() {
  if (checks_.empty()) return;
  const kernels::FaultSlot slot = place_.is_cpu() ? *slot_.data() : ReadBack(place_, slot_.data());
  if (!slot.tripped()) return checks_.clear();
  const IdCheck check = checks_.at(slot.fault().check);
  checks_.clear();
  ClearSlot();
  kernels::Fault fault = slot.fault();
  int64_t part = 0;
  for (; part + 1 < check.ids.size && fault.position >= check.ids[part].meta.dims.numel(); ++part) {
    fault.position -= check.ids[part].meta.dims.numel();
  }
  FailIn(*check.op, Explain(check, check.ids[part], fault), part);
}

void Step::Finish() {
  if (checks_.empty() && !place_.is_cpu()) gpu::Wait();
  Settle();
}

void Step::ClearSlot() {
  SetBytes(place_, slot_.data(), kernels::FaultSlot::kClearByte, sizeof(kernels::FaultSlot));
}

}  // namespace sparsefluid
