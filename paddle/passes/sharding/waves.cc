#include "paddle/passes/sharding/waves.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

void Append(const SlotMap& more, SlotMap& slots) {
  for (const auto& [slot, names] : more) {
    slots[slot].insert(slots[slot].end(), names.begin(), names.end());
  }
}

// Every attribute of a collective is a list, as its slots are.
void Append(const AttributeMap& more, AttributeMap& attrs) {
  for (const auto& [name, value] : more) {
    Attribute& all = attrs.at(name);
    const auto append = [&]<class List>(const List& items) {
      if constexpr (std::ranges::range<List>) {
        std::ranges::copy(items, std::back_inserter(std::get<List>(all)));
      }
    };
    std::visit(append, value);
  }
}

}  // namespace

std::vector<Wave> InWaves(const std::vector<OpDesc>& ops,
                          FunctionRef<bool(const OpDesc&)> is_collective) {
  // By variable, the first wave in which an op may read it, and may write it.
  std::map<std::string, size_t> readable;
  std::map<std::string, size_t> writable;
  std::vector<Wave> waves;
  for (const OpDesc& op : ops) {
    const std::vector<std::string> reads = NamesIn(op.inputs);
    const std::vector<std::string> writes = NamesIn(op.outputs);
    size_t wave = 0;
    for (const std::string& name : reads) wave = std::max(wave, readable[name]);
    for (const std::string& name : writes) wave = std::max(wave, writable[name]);
    waves.resize(std::max(waves.size(), wave + 1));
    const bool communicates = is_collective(op);
    (communicates ? waves[wave].collectives : waves[wave].local).push_back(op);

    const size_t done = wave + (communicates ? 1 : 0);
    for (const std::string& name : reads) writable[name] = std::max(writable[name], done);
    for (const std::string& name : writes) readable[name] = writable[name] = done;
  }
  return waves;
}

std::vector<OpDesc> JoinCollectives(const std::vector<OpDesc>& ops) {
  const auto is_collective = [](const OpDesc& op) {
    return OpRegistry::Global().Get(op.type).collective;
  };
  std::vector<OpDesc> joined;
  for (const Wave& wave : InWaves(ops, is_collective)) {
    joined.insert(joined.end(), wave.local.begin(), wave.local.end());
    std::map<std::string, size_t> by_type;
    for (const OpDesc& op : wave.collectives) {
      const auto [first, is_new] = by_type.emplace(op.type, joined.size());
      if (is_new) {
        joined.push_back(op);
        continue;
      }
      OpDesc& all = joined[first->second];
      Append(op.inputs, all.inputs);
      Append(op.outputs, all.outputs);
      Append(op.attrs, all.attrs);
      all.parts.insert(all.parts.end(), op.parts.begin(), op.parts.end());
    }
  }
  return joined;
}

}  // namespace sparsefluid
