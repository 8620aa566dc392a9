#include "paddle/passes/dataflow.h"

#include <algorithm>

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {

Dataflow::Dataflow(Program program, const Boundary& boundary)
    : program_(std::move(program)), edited_(program_.ops()) {
  for (const std::string& name : boundary.feeds) uses_[name].is_fed = true;
  for (const std::string& name : boundary.fetches)
    uses_[name].is_fetched = uses_[name].is_read = true;
  for (Position at = 0; at < size(); ++at) {
    const OpSchema& schema = OpRegistry::Global().Get(op(at).type);
    for (const std::string& name : schema.Writes(op(at))) uses_[name].writers.push_back(at);
    for (const InputSchema& input : schema.inputs) {
      if (!op(at).inputs.contains(input.name)) continue;
      for (const std::string& name : op(at).inputs.at(input.name)) {
        Uses& found = uses_[name];
        (input.rules.shape_only ? found.shape_readers : found.value_readers).push_back(at);
        found.is_read = true;
      }
    }
  }
}

bool Dataflow::IsWrittenIn(const std::string& name, Position begin, Position end) const {
  const std::vector<Position>& writers = uses(name).writers;
  const auto first = std::lower_bound(writers.begin(), writers.end(), begin);
  return first != writers.end() && *first < end;
}

bool Dataflow::IsAssignedOnce(const std::string& name) const {
  return uses(name).writers.size() == (uses(name).is_fed ? 0 : 1) && !var(name).persistable;
}

std::optional<Dataflow::Link> Dataflow::LinkOf(const std::string& name) const {
  if (!IsPrivateTo(name, 1)) return std::nullopt;
  return Link{uses(name).writers[0], uses(name).value_readers[0]};
}

std::optional<Dataflow::Position> Dataflow::SourceOf(const std::string& name,
                                                     size_t readers) const {
  if (!IsPrivateTo(name, readers) || !ShapeReaders(name).empty()) return std::nullopt;
  return uses(name).writers[0];
}

bool Dataflow::IsPrivateTo(const std::string& name, size_t readers) const {
  const Uses& found = uses(name);
  return IsAssignedOnce(name) && !found.is_fed && !found.is_fetched &&
         found.value_readers.size() == readers;
}

Program Dataflow::Finish() && {
  std::erase_if(edited_, [](const OpDesc& op) { return op.type.empty(); });
  program_.ReplaceOps(std::move(edited_));
  return std::move(program_);
}

const Dataflow::Uses& Dataflow::uses(const std::string& name) const {
  static const Uses unused;
  const auto found = uses_.find(name);
  return found != uses_.end() ? found->second : unused;
}

}  // namespace sparsefluid
