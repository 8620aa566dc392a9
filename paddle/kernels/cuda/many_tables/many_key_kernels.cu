// The ids of many tables: their copies, searches and insertions, and the new keys' rows.
#include <functional>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/key_cells.cuh"
#include "paddle/kernels/cuda/many_tables/uploaded.cuh"
#include "paddle/kernels/cuda/pool_share.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "paddle/kernels/many_table_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

void CopyIdLists(Span<const IdCopy> copies) {
  LaunchOverUploaded(
      copies, [](const IdCopy& copy) { return copy.from.size; },
      [] SPARSEFLUID_DEVICE(const IdCopy& copy, int64_t i) {
        const int64_t id = copy.from[i];
        if (copy.to != nullptr) copy.to[i] = copy.Copied(id);
        if (copy.sink.cell != nullptr && copy.IsOutside(id)) copy.sink.Report(copy.first + i, id);
      });
}

// All its bits start as ones.
struct OffsetReport {
  uint64_t is_valid, keys, inverted_longest;
};

void CopyOffsetLists(Span<const OffsetCopy> copies, BagSizes* host_sizes) {
  const auto memory = DeviceScratch<OffsetReport>(copies.size);
  OffsetReport* const reports = memory.data();
  const int64_t bytes = copies.size * int64_t{sizeof(OffsetReport)};
  gpu::SetBytes(reports, 0xFF, bytes);
  UploadedParts<OffsetCopy>(copies, [](const OffsetCopy& copy) { return copy.from.bags + 1; })
      .Launch(
          [=] SPARSEFLUID_DEVICE(const OffsetCopy& copy, int64_t k, int64_t bag, int64_t /*all*/) {
            const int64_t start = copy.to[bag] = copy.from[bag];
            if (copy.from.IsWrongAt(bag)) AtomicMin(reports[k].is_valid, 0);
            if (bag == copy.from.bags) reports[k].keys = start;
            const uint64_t length = bag > 0 ? static_cast<uint64_t>(start) - copy.from[bag - 1] : 0;
            if (length > kLongBag) AtomicMin(reports[k].inverted_longest, ~length);
          });

  std::vector<OffsetReport> read(copies.size);
  const auto has_starts = [](const OffsetCopy& copy) { return copy.from.starts.size > 0; };
  if (std::any_of(copies.begin(), copies.end(), has_starts)) gpu::Copy(read.data(), reports, bytes);
  for (int64_t k = 0; k < copies.size; ++k) {
    const GivenOffsets& given = copies[k].from;
    if (has_starts(copies[k])) {
      const uint64_t longest = std::max<uint64_t>(~read[k].inverted_longest, kLongBag);
      host_sizes[k] = {read[k].is_valid != 0, static_cast<int64_t>(read[k].keys),
                       std::min(static_cast<int64_t>(longest), given.keys)};
    } else {
      host_sizes[k] = {true, given[given.bags], given[std::min<int64_t>(given.bags, 1)]};
    }
  }
}

class CudaManyKeyKernels final : public ManyKeyKernels {
 public:
  void CopyIds(Span<const IdCopy> copies) const override { CopyIdLists(copies); }
  void CopyOffsets(Span<const OffsetCopy> copies, BagSizes* host_sizes) const override {
    if (copies.size > 0) CopyOffsetLists(copies, host_sizes);
  }
};

struct CellSearch {
  TableWork::Search search;
  Cells cells;
  Claims claims;
};

// As CudaKeyIndex::FindOrInsert, with one scan that numbers the new keys of all the tables.
void SearchTables(const std::vector<TableWork::Search>& searches, SlotRange* added) {
  const auto claim_cells_for = [](const TableWork::Search& search) {
    return search.latest != nullptr ? Claims::CellsFor(search.keys.size) : 0;
  };
  int64_t claim_cells = 0;
  for (const TableWork::Search& search : searches) claim_cells += claim_cells_for(search);
  const auto holder_memory = DeviceScratch<uint64_t>(claim_cells);
  uint64_t* const holders = holder_memory.data();

  std::vector<CellSearch> parts;
  int64_t keys = 0;
  for (uint64_t* next = holders; const TableWork::Search& search : searches) {
    const int64_t own = claim_cells_for(search);
    parts.push_back({search,
                     CellsOf(*search.index),
                     {next, static_cast<uint64_t>(own - 1), static_cast<uint64_t>(keys)}});
    next += own;
    keys += search.keys.size;
  }
  const UploadedParts<CellSearch> uploaded(
      SpanOf(parts), [](const CellSearch& part) { return part.search.keys.size; });
  const auto by_position = DeviceScratch<int64_t>(2 * keys + 1);
  int64_t* const claimed = by_position.data();
  int64_t* const wins_before = claimed + keys;
  const auto storage = DeviceScratch<std::byte>(ScanStorageBytes<WonClaims>(keys + 1));

  if (claim_cells > 0) gpu::SetBytes(holders, 0xFF, claim_cells * int64_t{sizeof(uint64_t)});
  uploaded.Launch(
      [=] SPARSEFLUID_DEVICE(const CellSearch& part, int64_t /*number*/, int64_t i, int64_t all) {
        const TableWork::Search& search = part.search;
        const bool is_padding = search.padding.Is(search.keys[i]);
        const int64_t slot = is_padding ? kNoSlot : part.cells.Search(search.keys[i]).slot;
        search.slots[i] = slot;
        const bool is_new = search.latest != nullptr && slot == kNoSlot && !is_padding;
        claimed[all] =
            is_new ? part.claims.holders - holders + part.claims.Claim(search.keys, i) : kNoCell;
        if (i == 0 && search.latest != nullptr) search.latest->begin = search.latest->end;
      });
  if (claim_cells == 0) return;
  ExclusiveSum(WonClaims{{claimed, keys}, holders}, keys + 1, wins_before, storage.span());
  uploaded.Launch(
      [=] SPARSEFLUID_DEVICE(const CellSearch& part, int64_t k, int64_t i, int64_t all) {
        const TableWork::Search& search = part.search;
        if (search.latest == nullptr) return;
        const int64_t base = search.latest->begin - wins_before[all - i];
        if (i == 0) {
          search.latest->end = base + wins_before[all + search.keys.size];
          added[k] = *search.latest;
        }
        if (claimed[all] == kNoCell) return;
        const auto winner = static_cast<int64_t>(holders[claimed[all]]);
        const int64_t slot = base + wins_before[winner];
        search.slots[i] = slot;
        if (winner != all) return;
        part.cells.Add({search.keys[i], static_cast<uint64_t>(slot)});
        search.key_by_slot[slot] = search.keys[i];
      });
}

template <class Draw>
struct CellFill {
  Draw draw;
  const SlotRange* added;
  int64_t rows_at_once, width;
};

// Only the device knows how many rows are new, and often none is. So no more threads start than
// fill the chip.
template <class Draw>
void FillTables(const std::vector<const TableWork::Fill*>& fills) {
  const int64_t threads_each = CeilDiv(1 << 19, std::ssize(fills));
  std::vector<CellFill<Draw>> parts;
  for (const TableWork::Fill* const fill : fills) {
    if (fill->width == 0) continue;
    parts.push_back({std::get<Draw>(fill->task), fill->added,
                     std::min(fill->at_most, CeilDiv(threads_each, fill->width)), fill->width});
  }
  LaunchOverUploaded<CellFill<Draw>>(
      SpanOf(parts), [](const CellFill<Draw>& part) { return part.rows_at_once * part.width; },
      [] SPARSEFLUID_DEVICE(const CellFill<Draw>& part, int64_t thread) {
        const int64_t j = thread % part.width;
        for (int64_t slot = part.added->begin + thread / part.width, end = part.added->end;
             slot < end; slot += part.rows_at_once)
          part.draw(slot, j, j + 1);
      });
}

template <class Task>
void RunLoops(const std::vector<TableWork::Loop<Task>>& loops) {
  LaunchOverUploaded(
      SpanOf(loops), [](const TableWork::Loop<Task>& loop) { return loop.count; },
      [] SPARSEFLUID_DEVICE(const TableWork::Loop<Task>& loop, int64_t i) { loop.task(i); });
}

class CudaTableWorkKernels final : public TableWorkKernels {
 public:
  void Run(const TableWork& work, SlotRange* added) const override {
    if (!work.searches.empty()) SearchTables(work.searches, added);
    std::vector<const TableWork::Fill*> fills;
    for (const TableWork::Fill& fill : work.fills) fills.push_back(&fill);
    ForEachAlternative(
        fills, std::mem_fn(&TableWork::Fill::task),
        []<class Draw>(const Draw& /*like*/, const auto& alike) { FillTables<Draw>(alike); });
    RunLoops(work.new_metadata);
    RunLoops(work.uses);
  }
};

}  // namespace

const ManyKeyKernels* TheManyKeyKernels() { return new CudaManyKeyKernels; }
const TableWorkKernels* TheTableWorkKernels() { return new CudaTableWorkKernels; }

}  // namespace sparsefluid::kernels::cuda
