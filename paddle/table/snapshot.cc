#include "paddle/table/snapshot.h"

#include <algorithm>
#include <utility>

#include "paddle/table/contents.h"

namespace sparsefluid {
namespace {

constexpr int64_t kSegment = 1 << 20;  // Rows that are put in order of partition together.
constexpr const char* kRemoved = "removed";
constexpr const char* kBuckets = "buckets";
constexpr const char* kEntries = "entries";

using Write = FunctionRef<void(const TablePiece&)>;

TablePiece::Array Gather(Place place, ConstRawRows source, Span<const int64_t> numbers) {
  const int64_t bytes = numbers.size * source.width;
  const std::shared_ptr<std::byte> placed = Allocate(place, bytes);
  IndexLists(place)->CopyRows(source, numbers.data, {placed.get(), numbers.size, source.width},
                              nullptr, numbers.size);
  if (place.is_cpu()) return {placed, source.width};
  const std::shared_ptr<std::byte> on_host = Allocate(CPUPlace(), bytes);
  CopyBytes(CPUPlace(), on_host.get(), place, placed.get(), bytes);
  return {on_host, source.width};
}

// Writes rows `numbers` of the sources. The one named `keys` decides their order.
void WriteByPartition(Place place, const ColumnValues& sources, std::string_view keys,
                      const Tensor& numbers, Write write) {
  const IndexLists lists(place);
  const auto* const all_keys = reinterpret_cast<const int64_t*>(sources.find(keys)->second.data);
  const Tensor partitions = lists.HashPrefixes(lists.Take(all_keys, numbers), kPartitionBits);
  const Tensor sorted = lists.Take(numbers, lists.Order(partitions, kPartitionBits));

  int64_t row_bytes = 0;
  for (const auto& [name, source] : sources) row_bytes += source.width;
  const int64_t rows_each = std::max<int64_t>(kPieceBytes / row_bytes, 1);
  for (int64_t first = 0; first < sorted.numel(); first += rows_each) {
    TablePiece piece{.rows = std::min(rows_each, sorted.numel() - first)};
    for (const auto& [name, source] : sources) {
      piece.arrays[name] = Gather(place, source, Items(sorted).Slice(first, first + piece.rows));
    }
    const auto* const written =
        reinterpret_cast<const int64_t*>(piece.arrays[std::string(keys)].memory.get());
    piece.first_partition = PartitionOf(written[0]);
    piece.last_partition = PartitionOf(written[piece.rows - 1]);
    write(piece);
  }
}

// Writes the rows of [0, count) that pass `test`.
void WriteSegments(Place place, const ColumnValues& sources, std::string_view keys, int64_t count,
                   const kernels::TableTest& test, Write write) {
  for (int64_t first = 0; first < count; first += kSegment) {
    const Tensor numbers = IndexLists(place).Where(test, first, std::min(first + kSegment, count));
    WriteByPartition(place, sources, keys, numbers, write);
  }
}

kernels::TableTest AnyOf(const int64_t* keys) {
  return kernels::IsBetween<int64_t>{keys, INT64_MIN, INT64_MAX};
}

void WriteBuckets(Place place, const AdmissionFilter& filter, bool only_changes, Write write) {
  const RawRows buckets = filter.buckets();
  const int64_t rows_each = kPieceBytes / (2 * buckets.width);
  for (int64_t first = 0; first < buckets.rows; first += rows_each) {
    const int64_t last = std::min(first + rows_each, buckets.rows);
    const Tensor numbers =
        only_changes ? filter.Changed(first, last) : filter.Occupied(first, last);
    if (numbers.numel() == 0) continue;
    const int shift = filter.bucket_bits() - kPartitionBits;
    TablePiece piece{.rows = numbers.numel(),
                     .first_partition = static_cast<int>(first >> shift),
                     .last_partition = static_cast<int>((last - 1) >> shift)};
    piece.arrays[kEntries] = Gather(place, buckets, Items(numbers));
    piece.arrays[kBuckets] = {Allocate(CPUPlace(), numbers.bytes()), sizeof(int64_t)};
    CopyBytes(CPUPlace(), piece.arrays[kBuckets].memory.get(), place, numbers.raw(),
              numbers.bytes());
    write(piece);
  }
}

std::string DescribeRows(const TableSpec& spec) {
  return Str(spec.half != Half::kNone ? Str(spec.half) : Str(spec.dtype), " rows of width ",
             spec.width);
}

}  // namespace

TableSaver::TableSaver(std::shared_ptr<Table> table) : table_(std::move(table)) {
  const std::unique_lock lock(table_->contents().row_mutex);
  ChangeLog::Reserve(table_->contents().storage.columns());
}

TableHead TableSaver::head() const {
  const TableContents& table = table_->contents();
  const std::shared_lock lock(table.row_mutex);
  return {table.spec(), table.size(), table.height, table.counters, table.storage.states()};
}

std::string TableSaver::baseline() const { return table_->contents().changes.baseline(); }

void TableSaver::ForEachPiece(bool only_changes, Write write) const {
  const TableContents& table = table_->contents();
  const KeyedColumns& columns = table.storage.columns();
  const std::shared_lock lock(table.row_mutex);
  const PlaceGuard guard(table.place());
  Require(!only_changes || !baseline().empty(), "the table's changes are not known");
  if (const std::vector<int64_t>& log = table.changes.removed_keys(); only_changes) {
    const ColumnValues removed = {{kRemoved, AsRaw(Matrix<const int64_t>{log.data(), 0, 1})}};
    WriteSegments(CPUPlace(), removed, kRemoved, std::ssize(log), AnyOf(log.data()), write);
  }

  ColumnValues saved;
  const auto include = [&](std::string_view name) {
    if (columns.Has(name)) saved.emplace(name, columns[name]);
  };
  for (const auto name : {KeyedColumns::kKeys, RowStorage::kRows, EvictionQueue::kLastUse})
    include(name);
  for (const auto& [name, initial] : table.storage.states())
    include(RowStorage::ColumnOfState(name));
  const kernels::IsBetween<kernels::Change> is_changed{table.changes.marks(columns),
                                                       kernels::kChanged, kernels::kNeverSaved};
  WriteSegments(table.place(), saved, KeyedColumns::kKeys, table.size(),
                only_changes ? is_changed : AnyOf(columns.keys()), write);
  if (table.admission) WriteBuckets(table.place(), *table.admission, only_changes, write);
}

void TableSaver::MarkSaved(const std::string& checkpoint) {
  const std::unique_lock lock(table_->contents().row_mutex);
  table_->contents().MarkSaved(checkpoint);
}

TableLoader::TableLoader(std::shared_ptr<Table> table, TableHead head, int64_t most_keys)
    : table_(std::move(table)), lock_(table_->contents().row_mutex), head_(std::move(head)) {
  const TableSpec& saved = Checked(head_.spec);
  const TableSpec& present = table_->spec();
  Require(DescribeRows(saved) == DescribeRows(present), "it was saved with ", DescribeRows(saved),
          ", but the table has ", DescribeRows(present));
  Require(!saved.policy.counts() || !present.policy.counts() ||
              saved.policy.max_waiting == present.policy.max_waiting,
          "it was saved with max_waiting ", saved.policy.max_waiting, ", but the table has ",
          present.policy.max_waiting);
  const TableCounters& counters = head_.counters;
  Require(std::min({head_.height, counters.time, counters.refused, counters.evicted,
                    counters.erased}) >= 0 &&
              counters.time < INT64_MAX / 2,
          "its counters are damaged");
  try {
    Prepare(most_keys);
  } catch (...) {
    DropNewStates();
    throw;
  }
}

TableLoader::~TableLoader() { DropNewStates(); }

void TableLoader::Prepare(int64_t most_keys) {
  KeyedColumns& columns = table_->contents().storage.columns();
  const PlaceGuard guard(columns.place());
  // CUDA makes filter for a whole piece, not knowing how many of its keys are new.
  const int64_t slack = std::min(most_keys, kPieceBytes / head_.spec.format().row_bytes() + 1);
  columns.Reserve(most_keys + (columns.place().is_cpu() ? 0 : 2 * slack));
  ChangeLog::Reserve(columns);
  for (const auto& [name, initial] : head_.states) {
    const std::string column = RowStorage::ColumnOfState(name);
    if (!columns.Has(column)) columns.Add(column, head_.spec.state_bytes(name));
  }
}

// After Start, the table's states are the head's, so this drops none.
void TableLoader::DropNewStates() {
  for (const auto& [name, initial] : head_.states) {
    if (!table_->contents().storage.states().contains(name))
      table_->contents().storage.columns().Drop(RowStorage::ColumnOfState(name));
  }
}

void TableLoader::Start() {
  TableContents& table = table_->contents();
  const PlaceGuard guard(table.place());
  table.Clear();
  table.storage.SetStates(head_.states);
  table.height = head_.height;
  table.counters = head_.counters;
}

void TableLoader::Add(const TablePiece::Views& piece) {
  TableContents& table = table_->contents();
  const Place place = table.place();
  const PlaceGuard guard(place);
  std::vector<std::shared_ptr<std::byte>> copies;
  ColumnValues placed = piece;
  for (auto& [name, rows] : placed) {
    if (place.is_cpu()) continue;
    std::byte* const copy = copies.emplace_back(Allocate(place, rows.flat().size)).get();
    CopyBytes(place, copy, CPUPlace(), rows.data, rows.flat().size);
    rows.data = copy;
  }
  const auto take_list = [&](std::string_view name) {
    const ConstRawRows list = placed.extract(std::string(name)).mapped();
    return Span<const int64_t>{reinterpret_cast<const int64_t*>(list.data), list.rows};
  };

  if (placed.contains(kRemoved)) {
    table.Erase(take_list(kRemoved));
    table.counters.erased = head_.counters.erased;
  } else if (placed.contains(KeyedColumns::kKeys)) {
    const Span<const int64_t> keys = take_list(KeyedColumns::kKeys);
    std::erase_if(placed,
                  [&](const auto& array) { return !table.storage.columns().Has(array.first); });
    table.Put(keys, placed);
  } else if (table.admission) {
    const Span<const int64_t> buckets = take_list(kBuckets);
    IndexLists(place)->CopyRows(placed.at(kEntries), nullptr, table.admission->buckets(),
                                buckets.data, buckets.size);
  }
}

void TableLoader::Finish(const std::string& checkpoint) {
  // Under another policy, the table has state that the checkpoint lacks.
  const TablePolicy& saved = head_.spec.policy;
  const TablePolicy& present = table_->spec().policy;
  if (saved.evicts() != present.evicts() || saved.counts() != present.counts()) return;
  table_->contents().MarkSaved(checkpoint);
}

}  // namespace sparsefluid
