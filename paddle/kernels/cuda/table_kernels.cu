#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/prefix_count.cuh"
#include "paddle/kernels/table_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

SPARSEFLUID_HOST_DEVICE int64_t RowAt(const int64_t* rows, int64_t i) {
  return rows != nullptr ? rows[i] : i;
}

template <class Test>
void SelectBy(Test test, int64_t first, int64_t count, FunctionRef<int64_t*(int64_t)> room_for) {
  PrefixCount passed(count);
  const int64_t* const rank =
      passed.Of([=] SPARSEFLUID_DEVICE(int64_t i) { return test(first + i); });
  int64_t* const out = room_for(ReadBack(CurrentPlace(), rank + count));
  Launch(count, [=] SPARSEFLUID_DEVICE(int64_t i) {
    if (rank[i] != rank[i + 1]) out[rank[i]] = first + i;
  });
}

template <class P>
void CopyPacks(Matrix<const P> from, const int64_t* from_rows, Matrix<P> to, const int64_t* to_rows,
               int64_t count) {
  const int64_t lanes = from.width < to.width ? from.width : to.width;
  Launch(count * lanes, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t i = thread / lanes;
    const int64_t lane = thread % lanes;
    to.row(RowAt(to_rows, i))[lane] = from.row(RowAt(from_rows, i))[lane];
  });
}

// Only the device knows how many rows are new, and often none is. So no more threads start than
// fill the chip.
template <class Draw>
void FillCells(Draw draw, const SlotRange* added, int64_t at_most, int64_t width) {
  if (width == 0) return;
  const int64_t rows_at_once = std::min(at_most, CeilDiv(1 << 18, width));
  Launch(rows_at_once * width, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t j = thread % width;
    for (int64_t slot = added->begin + thread / width, end = added->end; slot < end;
         slot += rows_at_once)
      draw(slot, j, j + 1);
  });
}

int64_t NumberBySorting(const TableKernels& kernels, Span<const int64_t> ids, Padding padding,
                        int64_t* numbers, int64_t* distinct) {
  const auto memory = DeviceScratch<int64_t>(ids.size);
  const int64_t* const order = memory.data();
  kernels.Order(ids, 64, memory.data());
  PrefixCount starts(ids.size);
  const int64_t* const starts_before = starts.Of([=] SPARSEFLUID_DEVICE(int64_t i) {
    return !padding.Is(ids[order[i]]) && (i == 0 || ids[order[i]] != ids[order[i - 1]]);
  });
  Launch(ids.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
    const int64_t id = ids[order[i]];
    numbers[order[i]] = padding.Is(id) ? kNoSlot : starts_before[i + 1] - 1;
    if (starts_before[i] != starts_before[i + 1]) distinct[starts_before[i]] = id;
  });
  return ReadBack(CurrentPlace(), starts_before + ids.size);
}

class CudaTableKernels final : public TableKernels {
 public:
  void ForEach(const TableTask& task, int64_t count, int64_t /*bytes_each*/) const override {
    std::visit([&](const auto& chosen) { Launch(count, chosen); }, task);
  }

  void Select(const TableTest& test, int64_t begin, int64_t end,
              FunctionRef<int64_t*(int64_t)> room_for) const override {
    std::visit([&](const auto& chosen) { SelectBy(chosen, begin, end - begin, room_for); }, test);
  }

  void Order(Span<const int64_t> values, int bits, int64_t* positions) const override {
    if (values.size == 0) return;
    const auto work = DeviceScratch<uint64_t>(2 * values.size);
    uint64_t* const origins = work.data();
    Launch(values.size, [=] SPARSEFLUID_DEVICE(int64_t i) { origins[i] = i; });
    SortPairs(reinterpret_cast<const uint64_t*>(values.data), origins, values.size, bits,
              origins + values.size, reinterpret_cast<uint64_t*>(positions));
  }

  // Through a sort, since an index would map new memory for each batch.
  int64_t NumberDistinct(Span<const int64_t> ids, Padding padding, int64_t* numbers,
                         int64_t* distinct) const override {
    return ids.size > 0 ? NumberBySorting(*this, ids, padding, numbers, distinct) : 0;
  }

  void CopyRows(ConstRawRows from, const int64_t* from_rows, RawRows to, const int64_t* to_rows,
                int64_t count) const override {
    if ((from.width | to.width) % 4 != 0) return CopyPacks(from, from_rows, to, to_rows, count);
    AccessWidth().Allow(from).Allow(to).Dispatch<uint32_t>([&]<class P>(P) {
      CopyPacks(Packed<const P>(from), from_rows, Packed<P>(to), to_rows, count);
    });
  }

  void FillNewRows(const NewRowTask& task, const SlotRange* added, int64_t at_most,
                   int64_t width) const override {
    std::visit([&](const auto& draw) { FillCells(draw, added, at_most, width); }, task);
  }
};

}  // namespace

std::unique_ptr<TableKernels> NewTableKernels() { return std::make_unique<CudaTableKernels>(); }

}  // namespace sparsefluid::kernels::cuda
