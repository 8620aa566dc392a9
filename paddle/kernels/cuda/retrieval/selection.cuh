// Picks the best k of a list of matches, with a block of threads. The threads append whatever
// beats the k-th best so far to a buffer. When that is full they sort it, keep k, and go on with a
// higher bar. The order of the appends varies, but that of the matches is total, so the result
// does not.
#pragma once

#include <bit>

#include "paddle/kernels/cuda/blocks.cuh"
#include "paddle/kernels/math/retrieval/best_items.h"

namespace sparsefluid::kernels::cuda {

// Sorts the best first, by a bitonic network. All its comparisons point one way, so those with a
// place beyond `count` can be left out.
template <class T, class Block>
SPARSEFLUID_DEVICE void SortMatches(Block& block, Match<T>* matches, int64_t count) {
  for (int64_t half = 1; half < count; half *= 2) {
    for (int64_t apart = half; apart > 0; apart /= 2) {
      block.Phase([&](int thread, auto& /*own*/) {
        for (int64_t pair = thread;; pair += kBlockThreads) {
          const int64_t low = 2 * pair - (pair & (apart - 1));
          if (low >= count) return;
          const int64_t high = low ^ (apart == half ? 2 * half - 1 : apart);
          if (high >= count) continue;
          const Match<T> first = matches[low];
          const Match<T> second = matches[high];
          if (!second.Beats(first)) continue;
          matches[low] = second;
          matches[high] = first;
        }
      });
    }
  }
}

// Block i fills row i of `out`, the worst first, which makes it a heap. lists.ListOf(i) gives
//
//   size                         the number of entries
//   Start(j)                     entry j of a heap of k matches to start from
//   Load(j)                      entry j, which is all that most entries cost
//   MayBeat(entry, bar)          false only if the entry's match does not beat `bar`
//   MatchOf(j)                   the match of entry j, or an empty one to leave it out
template <class T, class Lists>
struct Selection {
  static constexpr int kInShared = 2048;
  static constexpr int kInFlight = 8;

  struct Shared {
    Match<T> buffer[kInShared];
    unsigned appended;  // May exceed the room, by the appends that failed.
  };
  struct Own {
    int64_t done;  // The thread's next entry is this far beyond its first.
  };

  Lists lists;
  Matrix<Match<T>> out;
  int64_t capacity;
  Match<T>* large_buffers;  // Used if they do not fit in shared memory.

  static void Run(const Lists& lists, Matrix<Match<T>> out) {
    const auto capacity = std::max<int64_t>(std::bit_ceil<uint64_t>(2 * out.width), 512);
    const auto memory = DeviceScratch<Match<T>>(capacity > kInShared ? out.rows * capacity : 0);
    LaunchBlocks(out.rows, Selection{lists, out, capacity, memory.data()});
  }

  template <class Block>
  SPARSEFLUID_DEVICE void operator()(int64_t number, Block& block) const {
    const auto list = lists.ListOf(number);
    const int64_t k = out.width;
    const int64_t room = capacity - k;
    Shared& shared = block.shared;
    Match<T>* const buffer =
        capacity > kInShared ? large_buffers + number * capacity : shared.buffer;
    block.Phase([&](int thread, Own& /*own*/) {
      for (int64_t j = thread; j < k; j += kBlockThreads) buffer[k - 1 - j] = list.Start(j);
    });
    for (int64_t appended = room + 1; appended > room;) {
      block.Phase([&](int thread, Own& /*own*/) {
        if (thread == 0) shared.appended = 0;
      });
      block.Phase([&](int thread, Own& own) {
        Append(list, thread, own, buffer[k - 1], {buffer + k, room}, shared.appended);
      });
      appended = shared.appended;
      if (appended > 0) SortMatches(block, buffer, k + std::min(appended, room));
    }
    block.Phase([&](int thread, Own& /*own*/) {
      for (int64_t j = thread; j < k; j += kBlockThreads) out.row(number)[j] = buffer[k - 1 - j];
    });
  }

 private:
  // Goes on through the thread's entries, until they end or one finds no room.
  template <class List>
  SPARSEFLUID_DEVICE static void Append(const List& list, int thread, Own& own, Match<T> bar,
                                        Span<Match<T>> room, unsigned& appended) {
    for (int64_t first; (first = thread + own.done) < list.size;) {
      decltype(list.Load(0)) entries[kInFlight];
      Repeat<kInFlight>([&](int i) {
        const int64_t j = first + i * kBlockThreads;
        entries[i] = list.Load(j < list.size ? j : first);
      });
      unsigned hopeful = 0;
      Repeat<kInFlight>([&](int i) { hopeful |= unsigned{list.MayBeat(entries[i], bar)} << i; });
      for (int i = 0; hopeful != 0; ++i, hopeful >>= 1) {
        const int64_t j = first + i * kBlockThreads;
        if (hopeful % 2 == 0 || j >= list.size) continue;
        const Match<T> match = list.MatchOf(j);
        if (!match.Beats(bar)) continue;
        const unsigned place = TakeNumber(appended);
        if (place >= room.size) {
          own.done = j - thread;
          return;
        }
        room[place] = match;
      }
      own.done += kInFlight * kBlockThreads;
    }
  }
};

}  // namespace sparsefluid::kernels::cuda
