// The best k items that a search has met. Their order is total, so it does not matter in which
// order, or in which parts, the items are offered.
#pragma once

#include <bit>
#include <cmath>
#include <limits>

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// An item's score and key. With all bits zero it is an empty place, which every item beats.
template <class T>
struct Match {
  using Rank = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr Rank kEmpty = 0;
  static constexpr Rank kNaN = 1;
  static constexpr Rank kSign = Rank{1} << (8 * sizeof(T) - 1);

  Rank rank;  // Orders as the scores do, above those two.
  int64_t key;

  static SPARSEFLUID_HOST_DEVICE Match Of(T score, int64_t key) {
    if (std::isnan(score)) return {kNaN, key};
    const auto bits = std::bit_cast<Rank>(score + 0);  // Adding turns -0 into 0.
    return {(bits & kSign) != 0 ? ~bits : bits | kSign, key};
  }

  SPARSEFLUID_HOST_DEVICE bool Beats(const Match& other) const {
    return rank > other.rank || (rank == other.rank && key < other.key);
  }

  // No lower score can beat this match.
  SPARSEFLUID_HOST_DEVICE T threshold() const {
    if (rank <= kNaN) return -std::numeric_limits<T>::infinity();
    return std::bit_cast<T>((rank & kSign) != 0 ? rank ^ kSign : ~rank);
  }
};

// A heap with the worst match at its root.
template <class T>
struct BestItems {
  Match<T>* matches;
  int64_t size;

  SPARSEFLUID_HOST_DEVICE const Match<T>& worst() const { return matches[0]; }

  SPARSEFLUID_HOST_DEVICE void ReplaceWorst(Match<T> match) const {
    int64_t at = 0;
    for (int64_t child = 1; child < size; at = child, child = 2 * at + 1) {
      if (child + 1 < size) child += matches[child].Beats(matches[child + 1]) ? 1 : 0;
      if (!match.Beats(matches[child])) break;
      matches[at] = matches[child];
    }
    matches[at] = match;
  }

  // Starts a heap for a part of the items, which takes only what `whole` would.
  SPARSEFLUID_HOST_DEVICE void StartAsPartOf(const BestItems& whole) const {
    for (int64_t at = 0; at < size; ++at) matches[at] = whole.worst();
  }

  SPARSEFLUID_HOST_DEVICE void Merge(const BestItems& part) const {
    for (int64_t at = part.size - 1; at >= 0; --at) {
      if (part.matches[at].Beats(worst())) ReplaceWorst(part.matches[at]);
    }
  }
};

// One pass of all queries over some items.
template <class T>
struct Search {
  Matrix<const T> queries, items;
  const int64_t* keys;  // Of the items. If null, their row numbers.
  // Query i leaves out excluded[offsets[i]] to before excluded[offsets[i + 1]], which ascend.
  const int64_t* excluded;
  const int64_t* offsets;  // Null if none does.
  Matrix<Match<T>> best;   // A heap for each query, which may hold the matches of earlier passes.

  SPARSEFLUID_HOST_DEVICE BestItems<T> BestOf(int64_t query) const {
    return {best.row(query), best.width};
  }

  SPARSEFLUID_HOST_DEVICE Match<T> MatchOf(int64_t item, T score) const {
    return Match<T>::Of(score, keys != nullptr ? keys[item] : item);
  }

  SPARSEFLUID_HOST_DEVICE void Offer(int64_t query, int64_t item, T score,
                                     const BestItems<T>& heap) const {
    const Match<T> match = MatchOf(item, score);
    if (match.Beats(heap.worst()) && !Excludes(query, match.key)) heap.ReplaceWorst(match);
  }

  SPARSEFLUID_HOST_DEVICE bool Excludes(int64_t query, int64_t key) const {
    if (offsets == nullptr || offsets[query] == offsets[query + 1]) return false;
    const int64_t* first = excluded + offsets[query];
    for (int64_t count = offsets[query + 1] - offsets[query]; count > 1; count -= count / 2)
      first += first[count / 2] <= key ? count / 2 : 0;
    return *first == key;
  }
};

// A row task that empties a query's heap into its results, the best first.
template <class T>
struct ListMatches {
  Matrix<Match<T>> best;
  T* scores;
  int64_t* keys;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    for (int64_t left = best.width - 1; left >= 0; --left) {
      const Match<T> match = best.row(i)[0];
      BestItems<T>{best.row(i), left}.ReplaceWorst(best.row(i)[left]);
      scores[i * best.width + left] =
          match.rank == Match<T>::kNaN ? std::numeric_limits<T>::quiet_NaN() : match.threshold();
      keys[i * best.width + left] = match.rank == Match<T>::kEmpty ? -1 : match.key;
    }
  }
};

}  // namespace sparsefluid::kernels
