#include "paddle/framework/shard.h"

#include <algorithm>
#include <optional>

#include "paddle/base/partitions.h"
#include "paddle/framework/scope_lock.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

void Replace(Variable& variable, const Variable& value) {
  std::optional<ScopeLock> lock;
  if (variable.scope_mutexes()) lock.emplace(variable.scope_mutexes(), Purpose::kLoading);
  variable = value;
}

// Ranks may assign different keys only if each owns all of its own.
void KeepShardOfTable(const std::string& name, Table& table, Shard own, AllGather all_gather) {
  const int64_t size_before = table.size();
  const std::optional<uint64_t> assigned = table.KeepPartitions(own.begin, own.end);
  if (!assigned) return;
  const std::vector<std::string> reports =
      all_gather(Str("keeping the keys assigned to \"", name, "\"; every rank must assign them"),
                 Str(table.size() < size_before ? "d" : "-", *assigned));
  const auto has_dropped = [](const std::string& report) { return report[0] == 'd'; };
  const auto is_same = [&](const std::string& report) {
    return report.substr(1) == Str(*assigned);
  };
  Require(std::ranges::none_of(reports, has_dropped) || std::ranges::all_of(reports, is_same),
          "the ranks assigned different keys to \"", name,
          "\", and a rank cannot keep a key that it does not own. Assign the same keys on every "
          "rank");
}

}  // namespace

Shard ShardOf(int64_t height, int rank, int ranks) {
  const int64_t whole = height > 0 ? height : kPartitions;
  return {whole * rank / ranks, whole * (rank + 1) / ranks};
}

void KeepShard(const std::string& name, Variable& variable, const ShardSpec& spec, Shard own,
               AllGather all_gather) {
  const Variable present = Snapshot(variable);
  if (present.table()) return KeepShardOfTable(name, *present.table(), own, all_gather);
  const LoDTensor* const dense = present.tensor();
  if (dense == nullptr || !dense->defined() || dense->dims()[0] == own.size()) return;
  Require(dense->dims()[0] == spec.height, "\"", name, "\" has ", dense->dims()[0],
          " rows, but must have all ", spec.height, " or this rank's ", own.size());
  Replace(variable, LoDTensor(dense->SliceRows(own.begin, own.end).CopyTo(dense->place())));
}

void KeepShardOfRows(Variable& variable, const ShardSpec& spec, Shard own) {
  const Variable whole = Snapshot(variable);
  if (!whole.selected_rows() || !whole.has_value() || whole.height() != spec.height) return;
  const bool is_fixed = spec.height > 0;
  const std::vector<int64_t> ids = whole.ReadRows().ToVector<int64_t>();
  Require(std::ssize(ids) <= whole.selected_rows()->value_rows(), "a SelectedRows has ", ids.size(),
          " ids, but fewer rows");
  std::vector<int64_t> positions;
  std::vector<int64_t> own_ids;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t where = is_fixed ? ids[i] : PartitionOf(ids[i]);
    if (where < own.begin || where >= own.end) continue;
    positions.push_back(i);
    own_ids.push_back(ids[i] - (is_fixed ? own.begin : 0));
  }
  const Tensor all = whole.ReadValues().CopyTo(CPUPlace());
  const Tensor values(CPUPlace(), all.dtype(), all.dims().With(0, std::ssize(positions)));
  const RawRows from = all.raw_rows();
  std::byte* to = values.raw();
  for (const int64_t position : positions) to = std::copy_n(from.row(position), from.width, to);
  Replace(variable, SelectedRows{Tensor::FromVector(own_ids), values, is_fixed ? own.size() : 0});
}

}  // namespace sparsefluid
