// Sorts a sparse gradient's rows by id, so that each id is one run. It moves 32-bit numbers that
// stand for the rows, never their values.
#pragma once

#include <bit>

#include "paddle/base/error.h"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "paddle/kernels/merge_kernels.h"

namespace sparsefluid::kernels::cuda {

// An id's key is its distance from `low`. Ids beyond `farthest` all count as that far.
struct IdRange {
  uint64_t low;
  uint64_t farthest;
};

// The sorted rows, as kernels see them. Nothing lists the runs: a thread that needs the bounds of
// one searches for them.
template <class T>
struct Runs {
  int64_t size;
  const void* keys;
  bool has_wide_keys;       // Of 64 bits, and not 32.
  const uint32_t* sources;  // Entries of `terms` if there are any, and otherwise rows of `rows`.
  const Term<T>* terms;
  Matrix<const T> rows;

  SPARSEFLUID_HOST_DEVICE uint64_t KeyAt(int64_t i) const {
    return has_wide_keys ? static_cast<const uint64_t*>(keys)[i]
                         : static_cast<const uint32_t*>(keys)[i];
  }
  SPARSEFLUID_HOST_DEVICE bool StartsAt(int64_t i) const {
    return i == 0 || KeyAt(i - 1) != KeyAt(i);
  }

  // The bounds of the run that position i is in.
  SPARSEFLUID_HOST_DEVICE int64_t StartOf(int64_t i) const { return i - Reach(i, -1, i); }
  SPARSEFLUID_HOST_DEVICE int64_t EndOf(int64_t i) const {
    return i + 1 + Reach(i, 1, size - 1 - i);
  }

  SPARSEFLUID_HOST_DEVICE bool MayBeLong(int64_t i, int64_t length) const {
    const int64_t half = length / 2;
    return (i >= half && KeyAt(i - half) == KeyAt(i)) ||
           (i + half < size && KeyAt(i + half) == KeyAt(i));
  }

  template <class P>
  SPARSEFLUID_HOST_DEVICE P PackAt(int64_t i, int64_t lane) const {
    if (terms == nullptr) return reinterpret_cast<const P*>(rows.row(sources[i]))[lane];
    const Term<T> term = terms[sources[i]];
    P pack = reinterpret_cast<const P*>(term.row)[lane];
    pack *= term.weight;
    return pack;
  }

 private:
  // How many of the next `most` positions in a direction have i's key. Its steps double and then
  // halve, so a short run takes few.
  SPARSEFLUID_HOST_DEVICE int64_t Reach(int64_t i, int64_t direction, int64_t most) const {
    const uint64_t key = KeyAt(i);
    int64_t reach = 0;
    int64_t step = 1;
    const auto is_in_run = [&] {
      return reach + step <= most && KeyAt(i + direction * (reach + step)) == key;
    };
    for (; is_in_run(); step *= 2) reach += step;
    while ((step /= 2) > 0) reach += is_in_run() ? step : 0;
    return reach;
  }
};

// Writes each row's key and source, in the order of the batch.
template <class Key, class T>
void ListPairs(SparseParts<T> parts, int64_t width, IdRange range, Key* keys, uint32_t* sources,
               Term<T>* terms) {
  LaunchOverParts(
      parts, [](const SparseRows<T>& part) { return part.ids.size; },
      [=] SPARSEFLUID_DEVICE(const SparseRows<T>& part, int64_t i, int64_t all) {
        keys[all] = std::min(static_cast<uint64_t>(part.ids[i]) - range.low, range.farthest);
        const int64_t bag = part.bags.BagOf(i);
        sources[all] = terms != nullptr ? all : bag;
        if (terms != nullptr) terms[all] = TermOf(part, i, bag, width);
      });
}

template <class T>
class SortedRows {
 public:
  SortedRows(SparseParts<T> parts, int64_t width, IdRange range)
      : runs_{CountRows(parts), nullptr, range.farthest > UINT32_MAX},
        pairs_(
            DeviceScratch<uint32_t>((runs_.has_wide_keys ? 6 : 4) * RoundUp(runs_.size, kAligned))),
        terms_(DeviceScratch<Term<T>>(NeedsTerms(parts) ? runs_.size : 0)) {
    Require(runs_.size <= UINT32_MAX, "a GPU can add up at most ", UINT32_MAX, " rows at once");
    runs_.has_wide_keys ? Sort<uint64_t>(parts, width, range) : Sort<uint32_t>(parts, width, range);
  }

  const Runs<T>& runs() const { return runs_; }

 private:
  static constexpr int64_t kAligned = 64;

  static bool NeedsTerms(SparseParts<T> parts) {
    return parts.size > 1 || HasWeights(parts) || parts[0].bags.count() > UINT32_MAX;
  }

  template <class Key>
  void Sort(SparseParts<T> parts, int64_t width, IdRange range) {
    const int64_t room = RoundUp(runs_.size, kAligned);
    uint32_t* const sources = pairs_.data();
    Key* const keys = reinterpret_cast<Key*>(sources + 2 * room);
    Term<T>* const terms = NeedsTerms(parts) ? terms_.data() : nullptr;
    ListPairs(parts, width, range, keys, sources, terms);
    SortPairs(keys, sources, runs_.size, std::bit_width(range.farthest), keys + room,
              sources + room);
    runs_.keys = keys + room;
    runs_.sources = sources + room;
    runs_.terms = terms;
    runs_.rows = {parts[0].values, 0, width};
  }

  Runs<T> runs_;
  Scratch<uint32_t> pairs_;
  Scratch<Term<T>> terms_;
};

}  // namespace sparsefluid::kernels::cuda
