#include "paddle/kernels/cpu/hashed_sums.h"

#include <array>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "paddle/kernels/cpu/rows.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
constexpr int64_t kLeastIdsInShare = 1 << 11;
// Every share reads all the ids, so a larger batch is better sorted.
constexpr int64_t kMostIds = 1 << 16;
constexpr int64_t kMostBytesInShare = 4 << 20;  // Of all its rows. Their sums take much less.

int64_t CountShares(int64_t ids) {
  return ids <= kLeastIdsInShare ? 1
                                 : std::min<int64_t>(ThreadCount(), CeilDiv(ids, kLeastIdsInShare));
}

// Runs of 16 ids stay together, so that two threads seldom write to one cache line.
uint64_t ShareOf(int64_t id, uint64_t shares) {
  return (static_cast<uint64_t>(id >> 4) * kGoldenRatio >> 32) * shares >> 32;
}

// Numbers distinct ids from 1. Whether an id is new cannot be predicted, so no branch asks that.
class Numbering {
 public:
  explicit Numbering(int64_t most)
      : bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(2 * most + 1)))),
        table_(CPUPlace(), int64_t{1} << bits_),
        entries_(CPUPlace(), most + 2) {
    std::fill_n(table_.data(), table_.span().size, 0);
    entries_.data()[0].id = 0;
  }

  void Number(const int64_t* ids, Span<const uint32_t> positions, uint32_t* numbers) {
    uint32_t* const table = table_.data();
    Entry* const entries = entries_.data();
    const int shift = 64 - bits_;
    const uint64_t mask = table_.span().size - 1;
    uint32_t next = next_;
    for (const uint32_t position : positions) {
      const int64_t id = ids[position];
      uint64_t at = static_cast<uint64_t>(id) * 0xBF58476D1CE4E5B9 >> shift;
      while (std::min<uint64_t>(entries[table[at]].id ^ id, table[at]) != 0) at = (at + 1) & mask;
      const uint32_t is_new = table[at] == 0 ? 1 : 0;
      *numbers++ = table[at] |= next & -is_new;
      entries[next].id = id;
      next += is_new;
    }
    next_ = next;
  }

  // Entry n - 1 has the id that got the number n.
  Span<Entry> entries() const { return entries_.span().Slice(1, next_); }

 private:
  int bits_;
  Scratch<uint32_t> table_;  // 0 where it is free.
  Scratch<Entry> entries_;
  uint32_t next_ = 1;
};

template <class T>
[[gnu::noinline]] void AddToCells(SparseRows<T> part, Span<const uint32_t> positions,
                                  const uint32_t* numbers, int64_t width, Matrix<T> cells) {
  int64_t bag = 0;
  for (const uint32_t position : positions) {
    if (!part.bags.pooled()) bag = position;
    while (part.bags.pooled() && part.bags.offsets[bag + 1] <= position) ++bag;
    const Term<T> term = TermOf(part, position, bag, width);
    AddRow<T>({cells.row(*numbers++), width}, term.row, term.weight);
  }
}

template <class T>
struct Share {
  Numbering numbering;
  Scratch<T> sums;  // What the numbering's entries point to.
};

template <class T>
Share<T> SumShare(SparseParts<T> parts, const UpdateTarget<T>& target, uint64_t share,
                  uint64_t shares) {
  const int64_t total = CountRows(parts);
  const int64_t width = target.width;
  const int64_t limit = target.rows;
  const Scratch<uint32_t> memory(CPUPlace(), 2 * total);
  uint32_t* const numbers = memory.data() + total;
  std::vector<Span<const uint32_t>> positions;
  uint32_t* next = memory.data();
  for (const SparseRows<T>& part : parts) {
    const uint32_t* const first = next;
    const Span<const int64_t> ids = part.ids;
    for (int64_t i = 0; i < ids.size; ++i) {
      numbers[i] = InRange(ids[i], limit) & (ShareOf(ids[i], shares) == share);
    }
    for (int64_t i = 0; i < ids.size; next += numbers[i++]) *next = i;
    positions.push_back({first, next - first});
  }
  const auto numbers_of = [&](int64_t k) { return numbers + (positions[k].data - memory.data()); };

  Numbering numbering(next - memory.data());
  for (int64_t k = 0; k < parts.size; ++k)
    numbering.Number(parts[k].ids.data, positions[k], numbers_of(k));
  const Span<Entry> entries = numbering.entries();

  const int64_t stride =
      width > kLanes<T> ? RoundUp(width, kLanes<T>) : std::bit_ceil<uint64_t>(width);
  Scratch<T> sums(CPUPlace(), (entries.size + 1) * stride);
  const Matrix<T> cells{sums.data(), entries.size + 1, stride};
  std::fill_n(cells.data, cells.flat().size, kNothing<T>);
  for (int64_t k = 0; k < parts.size; ++k)
    AddToCells(parts[k], positions[k], numbers_of(k), width, cells);
  for (int64_t i = 0; i < entries.size; ++i) entries[i].row = cells.row(i + 1);
  return {std::move(numbering), std::move(sums)};
}

// Whether at least a sixteenth of a small sample repeats within it.
template <class T>
bool RepeatsOften(SparseParts<T> parts, int64_t total) {
  constexpr int64_t kSample = 256;
  std::array<int64_t, 2 * kSample> seen;
  seen.fill(kNoSlot);
  const int64_t step = total / kSample | 1;
  int64_t repeats = 0;
  int64_t at = 0;
  for (const SparseRows<T>& part : parts) {
    for (; at < part.ids.size; at += step) {
      int64_t& earlier =
          seen[(static_cast<uint64_t>(part.ids[at]) * kGoldenRatio >> 32) % seen.size()];
      repeats += std::exchange(earlier, part.ids[at]) == part.ids[at] ? 1 : 0;
    }
    at -= part.ids.size;
  }
  return 16 * repeats * step >= total;
}

}  // namespace

int64_t NumberDistinct(Span<const int64_t> ids, Padding padding, int64_t* numbers,
                       int64_t* distinct) {
  Require(ids.size < INT32_MAX, "a batch cannot have ", ids.size, " ids");
  const Scratch<uint32_t> memory(CPUPlace(), 2 * ids.size);
  uint32_t* const positions = memory.data();
  uint32_t* const found = positions + ids.size;
  int64_t count = 0;
  for (int64_t i = 0; i < ids.size; count += padding.Is(ids[i++]) ? 0 : 1) positions[count] = i;
  Numbering numbering(count);
  numbering.Number(ids.data, {positions, count}, found);
  if (count < ids.size) std::fill_n(numbers, ids.size, kNoSlot);
  for (int64_t i = 0; i < count; ++i) numbers[positions[i]] = found[i] - 1;
  for (const Entry& entry : numbering.entries()) *distinct++ = entry.id;
  return numbering.entries().size;
}

template <class T>
void AddInPlace(SparseRows<T> part, Matrix<T> sums) {
  const bool is_pooled = part.bags.pooled();
  for (int64_t bag = 0, i = 0; i < part.ids.size; ++bag) {
    for (const int64_t end = is_pooled ? part.bags.offsets[bag + 1] : i + 1; i < end; ++i) {
      if (!InRange(part.ids[i], sums.rows)) continue;
      const Term<T> term = TermOf(part, i, bag, sums.width);
      AddRow<T>({sums.row(part.ids[i]), sums.width}, term.row, term.weight);
    }
  }
}

template <class T>
bool SuitsHashedSums(SparseParts<T> parts, int64_t width) {
  const int64_t total = CountRows(parts);
  return total <= kMostIds &&
         total * width * int64_t{sizeof(T)} <= CountShares(total) * kMostBytesInShare &&
         RepeatsOften(parts, total);
}

template <class T>
void ForEachHashedShare(SparseParts<T> parts, const UpdateTarget<T>& target,
                        FunctionRef<void(Span<const Entry>)> visit) {
  const int64_t shares = CountShares(CountRows(parts));
  std::vector<std::optional<Share<T>>> summed(shares);
  // In two loops, so that no share can run out of memory after another has been visited.
  ParallelFor(shares, 1, [&](int64_t share, int64_t /*end*/) {
    summed[share] = SumShare(parts, target, share, shares);
  });
  ParallelFor(shares, 1,
              [&](int64_t share, int64_t /*end*/) { visit(summed[share]->numbering.entries()); });
}

template void AddInPlace(SparseRows<float>, Matrix<float>);
template void AddInPlace(SparseRows<double>, Matrix<double>);
template bool SuitsHashedSums(SparseParts<float>, int64_t);
template bool SuitsHashedSums(SparseParts<double>, int64_t);
template void ForEachHashedShare(SparseParts<float>, const UpdateTarget<float>&,
                                 FunctionRef<void(Span<const Entry>)>);
template void ForEachHashedShare(SparseParts<double>, const UpdateTarget<double>&,
                                 FunctionRef<void(Span<const Entry>)>);

}  // namespace sparsefluid::kernels::cpu
