// Deals a batch's ids into groups by hash, keeping their order within each group. Each chunk of the
// batch is dealt on its own, in one thread's cache, so a group is a segment of every chunk.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>

#include "paddle/kernels/cpu/rows.h"
#include "paddle/kernels/merge_kernels.h"
#include "paddle/platform/memory/allocator.h"

namespace sparsefluid::kernels::cpu {

template <class T>
class DealtIds {
 public:
  // An entry is an id above the number of its row in the chunk. No table in memory has 2^48 rows.
  static constexpr int kRowBits = 16;
  static constexpr int64_t kMostInChunk = 1 << kRowBits;
  static constexpr int64_t kMostGroups = 1024;

  struct Segment {
    Span<const uint64_t> entries;
    const T* weights;      // One for each entry, if any part has weights.
    Matrix<const T> rows;  // The chunk's.

    // Writes the ids and rows of entries [begin, end), and up to a vector of rubbish after each.
    void Unpack(int64_t begin, int64_t end, int64_t* ids, const T** rows_of_ids) const {
      constexpr int kStep = kLanes<uint64_t>;
      const auto first_row = reinterpret_cast<uintptr_t>(rows.data);
      const uint64_t row_bytes = rows.width * sizeof(T);
      const uint64_t* const from = entries.data + begin;
      for (int64_t i = 0; i < end - begin; i += kStep) {
        const Vector<uint64_t> some = Load<kStep>(from + i);
        Store(ids + i, some >> kRowBits);
        Store(rows_of_ids + i, first_row + (some & (kMostInChunk - 1)) * row_bytes);
      }
    }
  };

  // Ids outside [0, limit) are in no group.
  DealtIds(SparseParts<T> parts, int64_t limit, int64_t width, int64_t groups)
      : limit_(limit),
        width_(width),
        groups_(groups),
        neighbour_bits_(std::bit_width(kLineBytes / (width * sizeof(T)) / 2)),
        count_(CountRows(parts)),
        chunks_(CutIntoChunks(parts)),
        entries_(CPUPlace(), count_ + kLanes<uint64_t>),
        starts_(chunks_.size() * (groups + 2)) {
    if (HasWeights(parts)) weights_.emplace(CPUPlace(), count_);
    const int64_t chunks = std::ssize(chunks_);
    ParallelFor(chunks, CeilDiv(kLeastInChunk * chunks, count_), [&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) Deal(chunks_[k], &starts_[k * (groups + 2)]);
    });
  }

  int64_t chunk_count() const { return std::ssize(chunks_); }

  Segment segment(int64_t chunk, int64_t group) const {
    const uint32_t* const starts = &starts_[chunk * (groups_ + 2) + group];
    const int64_t first = chunks_[chunk].earlier + starts[0];
    return {{entries_.data() + first, starts[1] - starts[0]},
            weights_ ? weights_->data() + first : nullptr,
            {chunks_[chunk].first_row, kMostInChunk, width_}};
  }

 private:
  static constexpr int64_t kLeastInChunk = 4096;
  static constexpr int64_t kIdsInSegment = 64;

  struct Chunk {
    const SparseRows<T>* part;
    int64_t begin, end;  // Among the part's ids.
    int64_t first_bag;
    const T* first_row;
    int64_t earlier;  // The ids in the chunks before it.
  };

  LocalList<Chunk> CutIntoChunks(SparseParts<T> parts) const {
    const int64_t for_each_thread = count_ > kLeastInChunk ? count_ / ThreadCount() : count_;
    const int64_t size =
        std::clamp(std::min(kIdsInSegment * groups_, for_each_thread), kLeastInChunk, kMostInChunk);
    LocalList<Chunk> chunks;
    int64_t earlier = 0;
    for (const SparseRows<T>& part : parts) {
      for (int64_t begin = 0, end = 0; begin < part.ids.size; begin = end) {
        const int64_t bag = part.bags.BagOf(begin);
        end = std::min(part.ids.size, begin + size);
        if (bag + kMostInChunk < part.bags.count())  // Empty bags take row numbers too.
          end = std::min(end, part.bags.offsets[bag + kMostInChunk]);
        chunks.push_back({&part, begin, end, bag, part.values + bag * width_, earlier});
        earlier += end - begin;
      }
    }
    return chunks;
  }

  // Writes whole vectors, so that short bags of varying length cost no mispredicted branch.
  static void NumberRows(Chunk chunk, uint16_t* numbers) {
    const int64_t size = chunk.end - chunk.begin;
    if (!chunk.part->bags.pooled()) return std::iota(numbers, numbers + size, uint16_t{0});
    const int64_t* const ends = chunk.part->bags.offsets.data + chunk.first_bag + 1;
    for (int64_t bag = 0, i = 0; i < size; ++bag) {
      const int64_t end = std::min(size, ends[bag] - chunk.begin);
      do {
        Store(numbers + i, Vector<uint16_t>{} + static_cast<uint16_t>(bag));
      } while ((i += kLanes<uint16_t>) < end);
      i = end;
    }
  }

  // A counting sort. The ids that are in no group go to one more, at the end.
  void Deal(Chunk chunk, uint32_t* starts) const {
    const Span<const int64_t> ids = chunk.part->ids.Slice(chunk.begin, chunk.end);
    const Scratch<uint16_t> memory(CPUPlace(), 2 * ids.size + kLanes<uint16_t>);
    uint16_t* const group_of = memory.data();
    uint16_t* const row_of = group_of + ids.size;
    NumberRows(chunk, row_of);
    const auto groups = static_cast<uint32_t>(groups_);
    for (int64_t i = 0; i < ids.size; ++i) {
      const uint32_t hash = static_cast<uint32_t>(ids[i] >> neighbour_bits_) * 0x9E3779B1;
      group_of[i] = InRange(ids[i], limit_) ? (hash >> 16) * groups >> 16 : groups;
    }

    uint64_t* const entries = entries_.data() + chunk.earlier;
    uint32_t* const cursors = starts + 1;
    std::fill_n(entries, ids.size, 0);  // In the cache, scattered writes need not wait.
#pragma GCC unroll 4
    for (int64_t i = 0; i < ids.size; ++i) ++cursors[group_of[i]];
    std::exclusive_scan(cursors, cursors + groups + 1, cursors, uint32_t{0});
    const T* const given = chunk.part->weights;
    T* const weights = weights_ ? weights_->data() + chunk.earlier : nullptr;
    for (int64_t i = 0; i < ids.size; ++i) {
      const uint32_t to = cursors[group_of[i]]++;
      entries[to] = static_cast<uint64_t>(ids[i]) << kRowBits | row_of[i];
      if (weights != nullptr) weights[to] = given != nullptr ? given[chunk.begin + i] : 1;
    }
  }

  int64_t limit_;
  int64_t width_;
  int64_t groups_;
  int neighbour_bits_;  // Narrow rows that share a cache line go to one group.
  int64_t count_;
  LocalList<Chunk> chunks_;
  Scratch<uint64_t> entries_;
  std::optional<Scratch<T>> weights_;
  LocalList<uint32_t> starts_;  // For each chunk, where each of its segments starts.
};

}  // namespace sparsefluid::kernels::cpu
