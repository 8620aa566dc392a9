// Each table is a task, which calls the kernels for one table.
#include "paddle/kernels/many_table_kernels.h"

#include <algorithm>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/pieces.h"
#include "paddle/kernels/cpu/rows.h"
#include "paddle/platform/tasks.h"

namespace sparsefluid::kernels::cpu {
namespace {

template <class Item, class BytesOf, class Run>
void ForEachAsTask(Span<Item> items, BytesOf bytes_of, Run run) {
  if (items.size == 1) return run(items[0]);
  LocalList<int64_t> bytes(items.size);
  std::transform(items.begin(), items.end(), bytes.begin(), bytes_of);
  ForEachTask(SpanOf(bytes), TaskMemory::kArena, [&](int64_t i) { run(items[i]); });
}

// A row that is fetched at random costs a cache line at least.
template <class T>
int64_t BytesOfRandomRows(int64_t rows, int64_t width) {
  return rows * std::max<int64_t>(width * sizeof(T), kLineBytes);
}

template <class Id>
void CopyIdStretch(const IdCopy copy, int64_t begin, int64_t end) {
  const Id* const ids = static_cast<const Id*>(copy.from.data);
  if (copy.to != nullptr) {
    std::transform(ids + begin, ids + end, copy.to + begin, [=](Id id) { return copy.Copied(id); });
  }
  if (copy.sink.cell == nullptr) return;
  int64_t outside = 0;
  for (int64_t i = begin; i < end; ++i) outside += copy.IsOutside(ids[i]) ? 1 : 0;
  if (outside == 0) return;
  const Id* const bad =
      std::find_if(ids + begin, ids + end, [=](Id id) { return copy.IsOutside(id); });
  copy.sink.Report(copy.first + (bad - ids), *bad);
}

BagSizes CopyOffsetList(const OffsetCopy copy) {
  const GivenOffsets given = copy.from;
  int64_t* const starts = copy.to;
  for (int64_t bag = 0; bag < given.starts.size; ++bag) starts[bag] = given[bag];
  for (int64_t bag = given.starts.size; bag <= given.bags; ++bag) starts[bag] = given[bag];
  uint64_t longest = 0;  // A fall counts as longer than any list of keys.
  for (int64_t bag = 0; bag < given.bags; ++bag) {
    longest = std::max(longest, static_cast<uint64_t>(starts[bag + 1]) - starts[bag]);
  }
  const int64_t keys = starts[given.bags];
  return {starts[0] == 0 && keys <= given.keys && longest <= static_cast<uint64_t>(given.keys),
          keys, static_cast<int64_t>(longest)};
}

class CpuManyKeyKernels final : public ManyKeyKernels {
 public:
  void CopyIds(Span<const IdCopy> copies) const override {
    ParallelForLists(
        copies, [](const IdCopy& copy) { return copy.from.size; }, PieceFor(sizeof(int64_t)),
        [](const IdCopy& copy, int64_t begin, int64_t end, int64_t /*earlier*/) {
          (copy.from.is_narrow ? CopyIdStretch<int32_t> : CopyIdStretch<int64_t>)(copy, begin, end);
        });
  }

  void CopyOffsets(Span<const OffsetCopy> copies, BagSizes* host_sizes) const override {
    ForEachAsTask(
        copies, [](const OffsetCopy& copy) { return copy.from.bags * int64_t{sizeof(int32_t)}; },
        [&](const OffsetCopy& copy) { host_sizes[&copy - copies.data] = CopyOffsetList(copy); });
  }
};

// Neighbours that one call of PoolKernels::LookUp can serve.
template <class T>
LocalList<Span<const TableLookup<T>>> RunsOfOneTable(Span<const TableLookup<T>> lookups) {
  LocalList<Span<const TableLookup<T>>> runs;
  for (const TableLookup<T>& lookup : lookups) {
    if (!runs.empty() && CanShareACall(runs.back()[0], lookup)) {
      ++runs.back().size;
    } else {
      runs.push_back(JustOne(lookup));
    }
  }
  return runs;
}

template <class T>
void CopyRowStretch(const RowCopy<T> copy, int64_t begin, int64_t end) {
  const int64_t width = copy.to.width;
  const int64_t bytes = width * int64_t{sizeof(T)};
  const bool is_scaled = copy.bags.pooled() && copy.bags.pooling != Pooling::kSum;
  if (!is_scaled && copy.stride == width) {
    std::copy(copy.from + begin * width, copy.from + end * width, copy.to.row(begin));
    return;
  }
  for (int64_t i = begin; i < end; ++i) {
    const T* const row = copy.from + i * copy.stride;
    if (is_scaled) {
      std::transform(row, row + width, copy.to.row(i),
                     [factor = copy.FactorOf(i)](T value) { return value * factor; });
    } else {
      CopyRow(AsRaw(copy.to).row(i), reinterpret_cast<const std::byte*>(row), bytes);
    }
  }
}

template <class T>
class CpuManyRowKernels final : public ManyRowKernels<T> {
 public:
  void LookUp(Span<const TableLookup<T>> lookups) const override {
    using Run = Span<const TableLookup<T>>;
    const auto bytes_of = [](Run run) {
      int64_t rows = 0;
      for (const TableLookup<T>& it : run) rows += it.lookup.rows.size + it.lookup.out_rows();
      return BytesOfRandomRows<T>(rows, run[0].width());
    };
    const LocalList<Run> runs = RunsOfOneTable(lookups);
    ForEachAsTask(SpanOf(runs), bytes_of, [](Run run) { LookUpInOneTable(CPUPlace(), run); });
  }

  // A thread takes the same share of every copy's rows, which may be neighbours in one matrix.
  void CopyRows(Span<const RowCopy<T>> copies, T limit, FaultSink sink) const override {
    constexpr int64_t kLeastRowsInShare = 16;
    int64_t bytes = 0;
    int64_t most_rows = 0;
    for (const RowCopy<T>& copy : copies) {
      bytes += copy.to.flat().size * int64_t{sizeof(T)};
      most_rows = std::max(most_rows, copy.to.rows);
    }
    const int64_t shares =
        std::min(CeilDiv(bytes, PieceFor(1)), CeilDiv(most_rows, kLeastRowsInShare));
    ParallelFor(shares, 1, [&](int64_t share, int64_t end_share) {
      for (const RowCopy<T>& copy : copies) {
        const int64_t begin = copy.to.rows * share / shares;
        const int64_t end = copy.to.rows * end_share / shares;
        if (copy.from != copy.to.data) CopyRowStretch(copy, begin, end);
        const Span<const T> copied{copy.to.row(begin), (end - begin) * copy.to.width};
        if (sink.cell != nullptr && !AllWithin(copied, limit)) sink.Report(0, 0);
      }
    });
  }

  void UpdateRows(Span<const RowUpdate<T>> updates) const override {
    const auto bytes_of = [](const RowUpdate<T>& update) {
      return 2 * BytesOfRandomRows<T>(CountRows(SpanOf(update.gradient)), update.target.width);
    };
    ForEachAsTask(updates, bytes_of, [](const RowUpdate<T>& update) {
      Assembled().of<T>().merge->UpdateRows(SpanOf(update.gradient), update.rule, update.target);
    });
  }
};

}  // namespace

const ManyKeyKernels* TheManyKeyKernels() { return new CpuManyKeyKernels; }
const TableWorkKernels* TheTableWorkKernels() { return nullptr; }

template <class T>
const ManyRowKernels<T>* TheManyRowKernels() {
  return new CpuManyRowKernels<T>;
}
template const ManyRowKernels<float>* TheManyRowKernels();
template const ManyRowKernels<double>* TheManyRowKernels();

}  // namespace sparsefluid::kernels::cpu
