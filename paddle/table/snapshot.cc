#include "paddle/table/snapshot.h"

#include <algorithm>
#include <utility>

#include "paddle/platform/fork_barrier.h"
#include "paddle/table/contents.h"

namespace sparsefluid {
namespace {

constexpr int64_t kSegment = 1 << 20;  // Rows that are put in order of partition together.

using Write = FunctionRef<void(const TablePiece&)>;

// Copies those rows of the sources to the host.
TablePiece GatherPiece(Place place, const TableHead& head, PieceKind kind,
                       const ColumnValues& sources, Span<const int64_t> numbers) {
  TablePiece piece{kind, LayoutOf(head, kind, numbers.size)};
  for (const auto& [name, source] : sources) {
    HostArray& array = piece.arrays.at(name);
    const std::shared_ptr<std::byte> placed = Allocate(place, array.bytes());
    IndexLists(place)->CopyRows(source, numbers.data, {placed.get(), numbers.size, source.width},
                                nullptr, numbers.size);
    array.memory = place.is_cpu() ? placed : Allocate(CPUPlace(), array.bytes());
    if (place.is_cpu()) continue;
    CopyBytes(CPUPlace(), array.memory.get(), place, placed.get(), array.bytes());
  }
  return piece;
}

int64_t RowsInPiece(const TableHead& head, PieceKind kind) {
  int64_t row_bytes = 0;
  for (const auto& [name, array] : LayoutOf(head, kind, 1)) row_bytes += array.bytes();
  return std::max<int64_t>(kPieceBytes / row_bytes, 1);
}

// Writes the rows of [0, count) that pass `test`, each segment in order of partition.
void WriteSegments(Place place, const TableHead& head, PieceKind kind, const ColumnValues& sources,
                   int64_t count, const kernels::TableTest& test, Write write) {
  const IndexLists lists(place);
  const ConstRawRows keys = sources.find(LeadingArray(kind))->second;
  const int64_t rows_each = RowsInPiece(head, kind);
  for (int64_t start = 0; start < count; start += kSegment) {
    const Tensor numbers = lists.Where(test, start, std::min(start + kSegment, count));
    const Tensor partitions = lists.HashPrefixes(
        lists.Take(reinterpret_cast<const int64_t*>(keys.data), numbers), kPartitionBits);
    const Tensor sorted = lists.Take(numbers, lists.Order(partitions, kPartitionBits));
    for (int64_t first = 0; first < sorted.numel(); first += rows_each) {
      const int64_t last = std::min(first + rows_each, sorted.numel());
      write(GatherPiece(place, head, kind, sources, Items(sorted).Slice(first, last)));
    }
  }
}

kernels::TableTest AnyOf(const int64_t* keys) {
  return kernels::IsBetween<int64_t>{keys, INT64_MIN, INT64_MAX};
}

void WriteBuckets(Place place, const TableHead& head, const AdmissionFilter& filter,
                  bool only_changes, Write write) {
  const RawRows buckets = filter.buckets();
  const int64_t rows_each = kPieceBytes / (2 * buckets.width);
  for (int64_t first = 0; first < buckets.rows; first += rows_each) {
    const int64_t last = std::min(first + rows_each, buckets.rows);
    const Tensor numbers =
        only_changes ? filter.Changed(first, last) : filter.Occupied(first, last);
    if (numbers.numel() == 0) continue;
    TablePiece piece =
        GatherPiece(place, head, PieceKind::kBuckets, {{kBucketEntries, buckets}}, Items(numbers));
    piece.arrays.find(LeadingArray(PieceKind::kBuckets))->second = HostArray::Of(numbers);
    write(piece);
  }
}

std::vector<PieceKind> KindsInState(const TableHead& head) {
  if (head.spec.policy.counts()) return {PieceKind::kRows, PieceKind::kBuckets};
  return {PieceKind::kRows};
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
  const TableHead head = this->head();
  const TableContents& table = table_->contents();
  const KeyedColumns& columns = table.storage.columns();
  const std::shared_lock lock(table.row_mutex);
  const PlaceGuard guard(table.place());
  Require(!only_changes || !baseline().empty(), "the table's changes are not known");
  if (const std::vector<int64_t>& log = table.changes.removed_keys(); only_changes) {
    ColumnValues removed;
    removed.emplace(LeadingArray(PieceKind::kRemoved),
                    AsRaw(Matrix<const int64_t>{log.data(), 0, 1}));
    WriteSegments(CPUPlace(), head, PieceKind::kRemoved, removed, std::ssize(log),
                  AnyOf(log.data()), write);
  }

  ColumnValues saved;
  for (const auto& [name, array] : LayoutOf(head, PieceKind::kRows, 0)) saved[name] = columns[name];
  const kernels::IsBetween<kernels::Change> is_changed{table.changes.marks(columns),
                                                       kernels::kChanged, kernels::kNeverSaved};
  WriteSegments(table.place(), head, PieceKind::kRows, saved, table.size(),
                only_changes ? is_changed : AnyOf(columns.keys()), write);
  if (table.admission) WriteBuckets(table.place(), head, *table.admission, only_changes, write);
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
  // CUDA makes room for a whole piece, not knowing how many of its keys are new.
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

void TableLoader::Add(const TablePiece& piece) {
  TableContents& table = table_->contents();
  const Place place = table.place();
  const PlaceGuard guard(place);
  std::vector<std::shared_ptr<std::byte>> copies;
  ColumnValues placed;
  for (const auto& [name, array] : piece.arrays) {
    ConstRawRows& rows = placed[name] = array.raw_rows();
    if (place.is_cpu()) continue;
    std::byte* const copy = copies.emplace_back(Allocate(place, array.bytes())).get();
    CopyBytes(place, copy, CPUPlace(), rows.data, array.bytes());
    rows.data = copy;
  }
  const ConstRawRows leading = placed.extract(std::string(LeadingArray(piece.kind))).mapped();
  const Span<const int64_t> numbers{reinterpret_cast<const int64_t*>(leading.data), leading.rows};

  if (piece.kind == PieceKind::kRemoved) {
    table.Erase(numbers);
    table.counters.erased = head_.counters.erased;
  } else if (piece.kind == PieceKind::kRows) {
    std::erase_if(placed,
                  [&](const auto& array) { return !table.storage.columns().Has(array.first); });
    table.Put(numbers, placed);
  } else if (table.admission) {
    IndexLists(place)->CopyRows(placed.at(kBucketEntries), nullptr, table.admission->buckets(),
                                numbers.data, numbers.size);
  }
}

void TableLoader::Finish(const std::string& checkpoint) {
  // Under another policy, the table has state that the checkpoint lacks.
  const TablePolicy& saved = head_.spec.policy;
  const TablePolicy& present = table_->spec().policy;
  if (saved.evicts() != present.evicts() || saved.counts() != present.counts()) return;
  table_->contents().MarkSaved(checkpoint);
}

HostArrays LayoutOfState(const TableHead& head) {
  HostArrays layout;
  for (const PieceKind kind : KindsInState(head)) layout.merge(LayoutOf(head, kind, 0));
  return layout;
}

TableState CopyState(const std::shared_ptr<Table>& table) {
  TableState state;
  std::map<std::string, std::vector<HostArray>> parts;
  {
    const std::shared_lock no_fork(ForkBarrier::Get());
    const StepLock lock({table});
    const TableSaver saver(table);
    state.head = saver.head();
    saver.ForEachPiece(false, [&](const TablePiece& piece) {
      for (const auto& [name, array] : piece.arrays) parts[name].push_back(array);
    });
  }
  for (auto [name, empty] : LayoutOfState(state.head)) {
    const std::vector<HostArray> slices = std::move(parts[name]);
    for (const HostArray& slice : slices) empty.dims[0] += slice.dims[0];
    std::byte* to = (state.arrays[name] = HostArray::New(empty.dtype, empty.dims)).memory.get();
    for (const HostArray& slice : slices) to = std::copy_n(slice.memory.get(), slice.bytes(), to);
  }
  return state;
}

std::shared_ptr<Table> NewTableFrom(Place place, const TableSpec& spec, const TableState& state) {
  std::vector<TablePiece> pieces;
  for (const PieceKind kind : KindsInState(state.head)) {
    HostArrays arrays = LayoutOf(state.head, kind, 0);
    for (auto& [name, array] : arrays) {
      Require(state.arrays.contains(name), "it lacks ", name);
      array = state.arrays.at(name);
    }
    pieces.push_back(TablePiece::Of(state.head, std::move(arrays)));
    pieces.back().RequireKnownBuckets(state.head);
  }
  const int64_t keys = pieces[0].rows();
  auto table = std::make_shared<Table>(place, spec);
  {
    TableLoader loader(table, state.head, keys);
    loader.Start();
    for (const TablePiece& whole : pieces) {
      const int64_t rows_each = RowsInPiece(state.head, whole.kind);
      for (int64_t first = 0; first < whole.rows(); first += rows_each) {
        loader.Add(whole.SliceRows(first, std::min(first + rows_each, whole.rows())));
      }
    }
  }
  Require(table->size() == keys, "some key occurs twice");
  return table;
}

}  // namespace sparsefluid
