// Makes one op of the fused lookups in different tables.
#include <tuple>

#include "paddle/passes/dataflow.h"
#include "paddle/passes/fusion/fuse.h"

namespace sparsefluid {
namespace {

// Every slot and every list of a fused lookup has its tables' entries one after another.
void AppendLookupCall(OpDesc& joined, OpDesc call) {
  const auto append = [](auto& list, const auto& more) {
    list.insert(list.end(), more.begin(), more.end());
  };
  const auto weights = joined.inputs.find("Weights");
  for (int32_t& entry : std::get<std::vector<int32_t>>(call.attrs.at("weights_at"))) {
    if (entry >= 0 && weights != joined.inputs.end()) entry += std::ssize(weights->second);
  }
  for (const auto& [slot, names] : call.inputs) append(joined.inputs[slot], names);
  for (const auto& [slot, names] : call.outputs) append(joined.outputs[slot], names);
  for (const auto& [name, value] : call.attrs) {
    const auto append_list = [&, &more = value]<class Value>(Value& list) {
      if constexpr (std::ranges::range<Value>) append(list, std::get<Value>(more));
    };
    std::visit(append_list, joined.attrs.at(name));
  }
  append(joined.parts, call.parts);
}

}  // namespace

// A call moves up to the latest one of its kind, if its inputs are ready there and its table is not
// used in between.
void JoinLookups(Dataflow& flow) {
  using Kind = std::tuple<std::string, DType, bool, bool>;
  std::map<Kind, Dataflow::Position> open_calls;
  std::map<std::string, Dataflow::Position> last_reads;
  for (Dataflow::Position at = 0; at < flow.size(); ++at) {
    const OpDesc& op = flow.op(at);
    const std::vector<std::string> inputs = NamesIn(op.inputs);
    if (IsA(OpFamily::kFusedLookup, op)) {
      const std::string& table = InputOf(op, "W");
      const Kind kind{op.type, flow.var(table).dtype, AttrOf<bool>(op, "is_test"),
                      AttrOf<bool>(op, "auto_grown_table")};
      Dataflow::Position& call = open_calls.try_emplace(kind, at).first->second;
      const auto is_late = [&](const std::string& name) {
        return flow.IsWrittenIn(name, call, at);
      };
      const auto read = last_reads.find(table);
      if (std::ranges::any_of(inputs, is_late) ||
          (read != last_reads.end() && read->second >= call))
        call = at;
      if (call != at) {
        AppendLookupCall(flow.Edit(call), op);
        flow.Erase(at);
      }
    }
    for (const std::string& name : inputs) last_reads[name] = at;
  }
}

}  // namespace sparsefluid
