#include "paddle/table/snapshot.h"

#include <algorithm>
#include <utility>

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
  Lists(place)->CopyRows(source, numbers.data, {placed.get(), numbers.size, source.width}, nullptr,
                         numbers.size);
  if (place.is_cpu()) return {placed, source.width};
  const std::shared_ptr<std::byte> on_host = Allocate(CPUPlace(), bytes);
  CopyBytes(CPUPlace(), on_host.get(), place, placed.get(), bytes);
  return {on_host, source.width};
}

// Writes rows `numbers` of the sources. The one named `keys` decides their order.
void WriteByPartition(Place place, const Table::Content& sources, std::string_view keys,
                      const Tensor& numbers, Write write) {
  const Lists lists(place);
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
void WriteSegments(Place place, const Table::Content& sources, std::string_view keys, int64_t count,
                   const kernels::TableTest& test, Write write) {
  for (int64_t first = 0; first < count; first += kSegment) {
    const Tensor numbers = Lists(place).Where(test, first, std::min(first + kSegment, count));
    WriteByPartition(place, sources, keys, numbers, write);
  }
}

kernels::TableTest AnyOf(const int64_t* keys) {
  return kernels::IsBetween<int64_t>{keys, INT64_MIN, INT64_MAX};
}

void WriteBuckets(Place place, const WaitingRoom& room, bool only_changes, Write write) {
  const RawRows buckets = room.buckets();
  const int64_t rows_each = kPieceBytes / (2 * buckets.width);
  for (int64_t first = 0; first < buckets.rows; first += rows_each) {
    const int64_t last = std::min(first + rows_each, buckets.rows);
    const Tensor numbers = only_changes ? room.Changed(first, last) : room.Occupied(first, last);
    if (numbers.numel() == 0) continue;
    const int shift = room.bucket_bits() - kPartitionBits;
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

void StartTrackingChanges(KeyedColumns& columns, std::string_view name) {
  if (!columns.Has(name)) columns.Add(name, sizeof(kernels::Change));
}

}  // namespace

TableSaver::TableSaver(std::shared_ptr<Table> table) : table_(std::move(table)) {
  const std::unique_lock lock(table_->mutex());
  StartTrackingChanges(table_->columns_, Table::kChanges);
}

TableHead TableSaver::head() const {
  const std::shared_lock lock(table_->mutex());
  return {table_->spec(), table_->size(), table_->height(), table_->counters(), table_->states()};
}

void TableSaver::ForEachPiece(bool only_changes, Write write) const {
  const Table& table = *table_;
  const std::shared_lock lock(table.mutex());
  const PlaceGuard guard(table.place());
  Require(!only_changes || !baseline().empty(), "the table's changes are not known");
  if (const std::vector<int64_t>& log = table.baseline_.removed_since; only_changes) {
    const Table::Content removed = {{kRemoved, AsRaw(Matrix<const int64_t>{log.data(), 0, 1})}};
    WriteSegments(CPUPlace(), removed, kRemoved, std::ssize(log), AnyOf(log.data()), write);
  }

  Table::Content columns;
  const auto include = [&](std::string_view name) {
    if (table.columns().Has(name)) columns.emplace(name, table.columns()[name]);
  };
  for (const auto name : {KeyedColumns::kKeys, Table::kRows, EvictionQueue::kLastUse})
    include(name);
  for (const auto& [name, initial] : table.states()) include(Table::ColumnOfState(name));
  const kernels::IsBetween<kernels::Change> is_changed{table.notes().changes, kernels::kChanged,
                                                       kernels::kNeverSaved};
  WriteSegments(table.place(), columns, KeyedColumns::kKeys, table.size(),
                only_changes ? is_changed : AnyOf(table.columns().keys()), write);
  if (table.waiting_) WriteBuckets(table.place(), *table.waiting_, only_changes, write);
}

void TableSaver::MarkSaved(const std::string& checkpoint) {
  const std::unique_lock lock(table_->mutex());
  table_->MarkSaved(checkpoint);
}

TableLoader::TableLoader(std::shared_ptr<Table> table, TableHead head, int64_t most_keys)
    : table_(std::move(table)), lock_(table_->mutex()), head_(std::move(head)) {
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
  KeyedColumns& columns = table_->columns_;
  const PlaceGuard guard(columns.place());
  // CUDA makes room for a whole piece, not knowing how many of its keys are new.
  const int64_t slack = std::min(most_keys, kPieceBytes / head_.spec.row_bytes() + 1);
  columns.Reserve(most_keys + (columns.place().is_cpu() ? 0 : 2 * slack));
  StartTrackingChanges(columns, Table::kChanges);
  for (const auto& [name, initial] : head_.states) {
    const std::string column = Table::ColumnOfState(name);
    if (!columns.Has(column)) columns.Add(column, head_.spec.state_bytes(name));
  }
}

// After Start, the table's states are the head's, so this drops none.
void TableLoader::DropNewStates() {
  for (const auto& [name, initial] : head_.states) {
    if (!table_->states_.contains(name)) table_->columns_.Drop(Table::ColumnOfState(name));
  }
}

void TableLoader::Start() {
  Table& table = *table_;
  const PlaceGuard guard(table.place());
  table.columns_.Clear();
  for (const auto& [name, initial] : std::exchange(table.states_, head_.states)) {
    if (!head_.states.contains(name)) table.columns_.Drop(Table::ColumnOfState(name));
  }
  if (table.waiting_) table.waiting_->Clear();
  table.oldest_ = {};
  table.baseline_ = {};
  table.spare_until_ = 0;
  table.height_ = head_.height;
  table.counters_ = head_.counters;
}

void TableLoader::Add(const Table::Content& piece) {
  Table& table = *table_;
  const Place place = table.place();
  const PlaceGuard guard(place);
  std::vector<std::shared_ptr<std::byte>> copies;
  Table::Content placed = piece;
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
    table.counters_.erased = head_.counters.erased;
  } else if (placed.contains(KeyedColumns::kKeys)) {
    const Span<const int64_t> keys = take_list(KeyedColumns::kKeys);
    std::erase_if(placed, [&](const auto& array) { return !table.columns_.Has(array.first); });
    table.Put(keys, placed);
  } else if (table.waiting_) {
    const Span<const int64_t> buckets = take_list(kBuckets);
    Lists(place)->CopyRows(placed.at(kEntries), nullptr, table.waiting_->buckets(), buckets.data,
                           buckets.size);
  }
}

void TableLoader::Finish(const std::string& checkpoint) {
  // Under another policy, the table has state that the checkpoint lacks.
  const TablePolicy& saved = head_.spec.policy;
  const TablePolicy& present = table_->spec().policy;
  if (saved.evicts() != present.evicts() || saved.counts() != present.counts()) return;
  table_->MarkSaved(checkpoint);
}

}  // namespace sparsefluid
