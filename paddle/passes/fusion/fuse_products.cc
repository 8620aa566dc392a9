#include <algorithm>

#include "paddle/passes/dataflow.h"
#include "paddle/passes/fusion/fuse.h"

namespace sparsefluid {
namespace {

using Position = Dataflow::Position;

bool AddsBias(const Dataflow& flow, const OpDesc& mul, const OpDesc& op) {
  if (op.type != "elementwise_add" || InputOf(op, "X") != OutputOf(mul, "Out")) return false;
  const Dims& product = flow.var(OutputOf(mul, "Out")).dims;
  const int32_t last = product.rank() - 1;
  const int32_t axis = AttrOf<int32_t>(op, "axis");
  return AttrOf<int32_t>(mul, "x_num_col_dims") == last && (axis == -1 || axis == last) &&
         product.back() != kUnknown && flow.var(InputOf(op, "Y")).dims == Dims{product.back()};
}

void FuseProduct(Dataflow& flow, Position start) {
  const OpDesc& mul = flow.op(start);
  OpDesc fused{
      SchemaOf(mul).fuses_into, mul.inputs, mul.outputs, mul.attrs, mul.role, mul.origin, {mul}};
  std::vector<Position> chain = {start};
  const auto absorb = [&](const auto& fits) -> const OpDesc* {
    const auto link = flow.LinkOf(OutputOf(fused, "Out"));
    if (!link || !fits(flow.op(link->reader))) return nullptr;
    const OpDesc& next = flow.op(link->reader);
    if (!flow.IsAssignedOnce(OutputOf(next, "Out"))) return nullptr;
    chain.push_back(link->reader);
    fused.outputs = next.outputs;
    return &next;
  };
  if (const OpDesc* add = absorb([&](const OpDesc& op) { return AddsBias(flow, mul, op); })) {
    fused.inputs["Bias"] = add->inputs.at("Y");
  }
  if (const OpDesc* act = absorb([](const OpDesc& op) { return IsA(OpFamily::kActivation, op); })) {
    fused.attrs["activation"] = act->type;
  }

  // It takes the product's place, so the bias must be ready by then.
  const bool has_bias = fused.inputs.contains("Bias");
  if (chain.size() == 1 ||
      (has_bias && flow.IsWrittenIn(InputOf(fused, "Bias"), start, chain[1]))) {
    return;
  }
  for (const Position at : chain) {
    // Gradients ask for the shapes along the way, which are all the result's.
    const std::string& skipped = OutputOf(flow.op(at), "Out");
    for (const Position reader : flow.ShapeReaders(skipped)) {
      for (auto& [slot, names] : flow.Edit(reader).inputs) {
        std::replace(names.begin(), names.end(), skipped, OutputOf(fused, "Out"));
      }
    }
    flow.Erase(at);
  }
  flow.Edit(start) = fused;
}

}  // namespace

void FuseProducts(Dataflow& flow) {
  for (Position at = 0; at < flow.size(); ++at) {
    if (IsA(OpFamily::kProduct, flow.op(at))) FuseProduct(flow, at);
  }
}

}  // namespace sparsefluid
