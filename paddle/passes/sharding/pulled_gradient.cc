#include "paddle/passes/sharding/pulled_gradient.h"

#include <algorithm>
#include <set>

#include "paddle/kernels/math/bags.h"
#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

// Null if no op writes the variable.
const OpDesc* LastWriterOf(const std::string& name, const std::vector<OpDesc>& ops) {
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    for (const auto& [slot, names] : op->outputs) {
      if (std::ranges::count(names, name) > 0) return &*op;
    }
  }
  return nullptr;
}

bool IsAsItWasAt(const OpDesc* reader, const std::string& name, const std::vector<OpDesc>& ops) {
  const OpDesc* const writer = LastWriterOf(name, ops);
  return writer == nullptr || writer < reader;
}

// A key that has no gradient must get none, since an optimizer may move a row for a zero. And one
// that is_test has left absent must reach the optimizer as a key, to be refused.
bool HasJustTheKeysOf(const OpDesc& route, const std::vector<const OpDesc*>& gradients,
                      const std::vector<OpDesc>& ops) {
  const auto is_test = [](const OpDesc& lookup) {
    return lookup.attrs.contains("is_test") && AttrOf<bool>(lookup, "is_test");
  };
  std::set<std::string> with_gradients;
  for (const OpDesc* gradient : gradients) {
    for (const char* name : {"padding_idx", "literal_padding"}) {
      if (gradient->attrs.at(name) != route.attrs.at(name)) return false;
    }
    if (!IsAsItWasAt(&route, InputOf(*gradient, "Ids"), ops)) return false;
    with_gradients.insert(InputOf(*gradient, "Ids"));
  }
  const std::vector<std::string>& routed = route.inputs.at("Ids");
  return with_gradients == std::set(routed.begin(), routed.end()) &&
         std::ranges::none_of(route.parts, is_test);
}

}  // namespace

std::optional<PulledGradient> FindPulledGradient(const std::vector<OpDesc>& ops,
                                                 const std::string& table,
                                                 const std::string& gradient) {
  PulledGradient found{{"sum_by_key"}, {gradient}};
  std::vector<std::string> terms = {gradient};
  if (const OpDesc* sum = LastWriterOf(gradient, ops); sum && IsA(OpFamily::kSum, *sum)) {
    terms = sum->inputs.at("X");
    found.replaced.insert(found.replaced.end(), terms.begin(), terms.end());
  }
  std::vector<const OpDesc*> gradients;
  for (const std::string& term : terms) {
    const OpDesc* const op = gradients.emplace_back(LastWriterOf(term, ops));
    if (op == nullptr || !IsGradientOfA(OpFamily::kLookup, *op) || InputOf(*op, "W") != table ||
        !IsAsItWasAt(op, InputOf(*op, GradName("Out")), ops)) {
      return std::nullopt;
    }
  }
  const auto route = std::ranges::find_if(ops, [&](const OpDesc& op) {
    return op.type == "route_ids" && InputOf(op, "W") == table &&
           HasJustTheKeysOf(op, gradients, ops);
  });
  if (route == ops.end()) return std::nullopt;

  OpDesc& sum = found.sum_by_key;
  sum.inputs["Keys"] = route->outputs.at("Keys");
  const std::vector<std::string>& routed = route->inputs.at("Ids");
  for (const OpDesc* op : gradients) {
    const size_t lookup = std::ranges::find(routed, InputOf(*op, "Ids")) - routed.begin();
    sum.inputs["Positions"].push_back(route->outputs.at("Positions")[lookup]);
    sum.inputs["Grads"].push_back(InputOf(*op, GradName("Out")));
    AppendTo(sum, "pooling", static_cast<int32_t>(kernels::Pooling::kNone));
    AppendTo<int32_t>(sum, "weights_at", -1);
  }
  return found;
}

}  // namespace sparsefluid
