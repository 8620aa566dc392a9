#include "paddle/framework/shard.h"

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

}  // namespace

Shard ShardOf(int64_t height, int rank, int ranks) {
  const int64_t whole = height > 0 ? height : kPartitions;
  return {whole * rank / ranks, whole * (rank + 1) / ranks};
}

void KeepShard(const std::string& name, Variable& variable, const ShardSpec& spec, Shard own) {
  const Variable present = Snapshot(variable);
  if (present.table()) return present.table()->KeepPartitions(own.begin, own.end);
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
