#include <algorithm>
#include <array>

#include "paddle/passes/dataflow.h"
#include "paddle/passes/fusion/fuse.h"

namespace sparsefluid {

void FuseInterpolations(Dataflow& flow) {
  using Position = Dataflow::Position;
  const auto is_a = [&](std::optional<Position> at, const char* type) {
    return at && flow.op(*at).type == type && AttrOf<int32_t>(flow.op(*at), "axis") == -1;
  };
  for (Position add = 0; add < flow.size(); ++add) {
    if (!is_a(add, "elementwise_add")) continue;
    const std::optional<Position> mul = flow.SourceOf(InputOf(flow.op(add), "Y"));
    if (!mul || !is_a(mul, "elementwise_mul")) continue;
    const std::optional<Position> sub = flow.SourceOf(InputOf(flow.op(*mul), "X"));
    if (!sub || !is_a(sub, "elementwise_sub")) continue;

    const std::string &from = InputOf(flow.op(*sub), "Y"), &to = InputOf(flow.op(*sub), "X"),
                      &share = InputOf(flow.op(*mul), "Y");
    const Dims& dims = flow.var(from).dims;
    const auto is_written = [&](const auto& name) { return flow.IsWrittenIn(name, *sub, add); };
    if (from != InputOf(flow.op(add), "X") || !IsFloat(flow.var(from).dtype) || dims.rank() < 2 ||
        flow.var(to).dims != dims || flow.var(share).dims != dims.With(dims.rank() - 1, 1) ||
        std::ranges::any_of(std::array{from, to, share}, is_written)) {
      continue;
    }
    OpDesc& fused = flow.Edit(add);
    fused.type = "fused_lerp";
    fused.inputs = {{"X", {from}}, {"Y", {to}}, {"Share", {share}}};
    flow.Erase(*mul);
    flow.Erase(*sub);
  }
}

}  // namespace sparsefluid
