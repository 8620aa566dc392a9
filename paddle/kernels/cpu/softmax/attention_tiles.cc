// A panel of queries goes through its keys a block at a time, and rescales what it has summed
// whenever it meets a larger score, as in FlashAttention. Each query has a lane of the vectors, so
// the softmax never sums across a vector, and narrow heads fill the vectors as wide ones do.
#include "paddle/kernels/cpu/softmax/attention_tiles.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "paddle/kernels/cpu/product_tile.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr int64_t kPanelQueries = 64;
constexpr int64_t kBlockKeys = 12 * kTileRows;
constexpr int64_t kMaskedBlockKeys = 3 * kTileRows;  // Smaller blocks follow the mask closely.

// 2^x for x up to about 0. What is too small to matter is 0, since subnormals can be slow.
[[gnu::always_inline]] inline Vector<float> PowerOfTwo(Vector<float> x) {
  using Bits = Vector<uint32_t>;
  constexpr float kRounder = 0x1.8p23F + 127;  // Leaves the biased exponent in the low bits.
  const auto is_tiny = x < -100;
  x = is_tiny ? Vector<float>{} : x;
  const Vector<float> rounded = x + kRounder;
  const Vector<float> rest = x - (rounded - kRounder);
  Vector<float> series = InEveryLane(1.5403530e-4F);
#pragma GCC unroll 6
  for (const float term :
       {1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, .24022651F, .69314718F, 1.F})
    series = MultiplyAdd(series, rest, InEveryLane(term));
  const auto whole = reinterpret_cast<Vector<float>>(reinterpret_cast<Bits>(rounded) << 23);
  return is_tiny ? Vector<float>{} : series * whole;
}

inline Vector<double> PowerOfTwo(Vector<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::exp2(x[lane]);
  return x;
}

// Brings rows towards the cache a few lines at a time, between the tiles of earlier work.
class HeadPrefetcher {
 public:
  template <class T>
  void Add(HeadRows<T> rows, int64_t count) {
    const int64_t bytes = rows.width * int64_t{sizeof(T)};
    if (count * bytes > 64 << 10) return;  // A large head's work hides its own cache misses.
    parts_[count_++] = {reinterpret_cast<const char*>(rows.data), count, bytes,
                        rows.stride * int64_t{sizeof(T)}};
  }

  void Fetch(int64_t lines) {
    for (; next_ < count_; ++next_) {
      for (Part& part = parts_[next_]; part.rows > 0; --part.rows, part.row += part.stride) {
        if (lines <= 0) return;
        for (int64_t at = 0; at < part.bytes; at += kLineBytes, --lines)
          __builtin_prefetch(part.row + at, 0, 2);
      }
    }
  }

 private:
  struct Part {
    const char* row;
    int64_t rows, bytes, stride;
  };
  std::array<Part, 8> parts_;
  int next_ = 0, count_ = 0;
};

// MultiplyTile, for any number of rows and columns.
template <class T>
void MultiplyBlock(HeadPrefetcher& later, const Tile<T>& block) {
  Tile<T> tile = block;
  for (int64_t left = 0; left < block.columns; left += kTileColumns<T>) {
    tile.y = block.y.From(left, 0);
    tile.columns = std::min(kTileColumns<T>, block.columns - left);
    for (int64_t top = 0; top < block.rows; top += tile.rows) {
      const int64_t rest = block.rows - top;
      tile.x = block.x.From(top, 0);
      // Two tiles of four rows waste less than a full tile and a nearly empty one.
      tile.rows = rest == 7 || rest == 8 ? 4 : std::min<int64_t>(kTileRows, rest);
      later.Fetch(16);
      tile.out = block.out + top * block.out_stride + left;
      MultiplyTile<false>(tile);
    }
  }
}

// Consecutive queries of one head. A "sheet" is a matrix with kPanelQueries columns, one for each
// of them. Scores are in base 2.
template <class T>
class QueryPanel {
 public:
  static int64_t MemoryFor(const Attention<T>& a) {
    const int64_t widths = (a.queries.width + a.values.width) / a.heads + 2 * kLanes<T>;
    return kPanelQueries * (2 * kBlockKeys + 3 * widths + 2);
  }

  QueryPanel(const Attention<T>& attention, const Head& head, int64_t first, T* memory,
             HeadPrefetcher& later)
      : attention_(attention),
        head_(head),
        later_(later),
        keys_(head.OfKeys(attention.keys)),
        values_(head.OfKeys(attention.values)),
        first_(first),
        count_(std::min(kPanelQueries, head.queries - first)),
        lanes_(RoundUp(count_, kWidth)),
        free_(memory),
        scores_(NewSheet(kBlockKeys)),
        queries_(SheetOf(attention.queries, attention.scale * std::numbers::log2e_v<T>)) {}

  void Run(const AttentionResults<T>& results) {
    T* const sums = FilledSheet(values_.width, 0);
    T* const totals = FilledSheet(1, 0);
    T* const largest = FilledSheet(1, std::numeric_limits<T>::lowest());
    ForEachBlock([&](const Block& block) {
      for (int64_t lane = block.first_lane; lane < lanes_; lane += kWidth) {
        const Vector<T> before = At(largest, 0, lane);
        Vector<T> now = before;
        for (int64_t k = 0; k < block.keys; ++k) {
          const Vector<T> score = At(scores_, k, lane);
          now = score > now ? score : now;
        }
        const Vector<T> shrink = PowerOfTwo(before - now);
        Vector<T> total = At(totals, 0, lane) * shrink;
        for (int64_t k = 0; k < block.keys; ++k)
          total += Put(scores_, k, lane, PowerOfTwo(At(scores_, k, lane) - now));
        Put(largest, 0, lane, now);
        Put(totals, 0, lane, total);
        for (int64_t d = 0; block.first_key > 0 && d < values_.width; ++d)
          Put(sums, d, lane, At(sums, d, lane) * shrink);
      }
      AddForQueries(block, scores_, values_, sums);
    });

    const HeadRows<T> log_sums = head_.OfQueries(results.log_sums);
    for (int64_t i = 0; i < count_; ++i) {
      const bool sees_any = totals[i] != 0;
      *log_sums.row(first_ + i) =
          sees_any ? largest[i] * std::numbers::ln2_v<T> + std::log(totals[i]) : 0;
      totals[i] = sees_any ? 1 / totals[i] : 0;
    }
    Unpack(sums, totals, results.out);
  }

  void Run(const AttentionGrads<T>& grads) {
    const T* const log_sums = SheetOf(grads.log_sums, std::numbers::log2e_v<T>);
    const T* const expected = SheetOf(grads.expected, 1);
    const T* const upstream = SheetOf(grads.out, 1);
    const Lines<T> upstream_rows = CopyOf(grads.out, 1);
    const Lines<T> query_rows = CopyOf(attention_.queries, attention_.scale);
    T* const score_grads = NewSheet(kBlockKeys);
    T* const sums = FilledSheet(keys_.width, 0);
    ForEachBlock([&](const Block& block) {
      Score(block, values_, upstream, score_grads);
      for (int64_t lane = block.first_lane; lane < lanes_; lane += kWidth) {
        const Vector<T> log_sum = At(log_sums, 0, lane);
        const Vector<T> mean = At(expected, 0, lane);
        for (int64_t k = 0; k < block.keys; ++k) {
          const Vector<T> chance =
              Put(scores_, k, lane, PowerOfTwo(At(scores_, k, lane) - log_sum));
          Put(score_grads, k, lane, chance * (At(score_grads, k, lane) - mean));
        }
      }
      AddForQueries(block, score_grads, keys_, sums);
      AddForKeys(block, score_grads, query_rows, grads.keys);
      AddForKeys(block, scores_, upstream_rows, grads.values);
    });
    Unpack(sums, FilledSheet(1, attention_.scale), grads.queries);
  }

 private:
  static constexpr int kWidth = kLanes<T>;

  // The queries before `first_lane` see none of the block's keys.
  struct Block {
    int64_t first_key, keys, first_lane;
  };

  static Vector<T> At(const T* sheet, int64_t row, int64_t lane) {
    return Load<kWidth>(sheet + row * kPanelQueries + lane);
  }
  static Vector<T> Put(T* sheet, int64_t row, int64_t lane, Vector<T> vector) {
    Store(sheet + row * kPanelQueries + lane, vector);
    return vector;
  }

  T* NewSheet(int64_t rows) { return std::exchange(free_, free_ + rows * kPanelQueries); }
  T* FilledSheet(int64_t rows, T value) {
    T* const sheet = NewSheet(rows);
    for (int64_t lane = 0; lane < lanes_; lane += kWidth) {
      for (int64_t d = 0; d < rows; ++d) Put(sheet, d, lane, InEveryLane(value));
    }
    return sheet;
  }

  // Returns the panel's rows of `all`, times `factor`, transposed.
  T* SheetOf(Matrix<const T> all, T factor) {
    const HeadRows<const T> rows = head_.OfQueries(all);
    T* const sheet = NewSheet(rows.width);
    Pack<T>({rows.row(first_), rows.stride, 1}, count_, rows.width, sheet, kPanelQueries);
    for (int64_t lane = 0; factor != 1 && lane < lanes_; lane += kWidth) {
      for (int64_t d = 0; d < rows.width; ++d) Put(sheet, d, lane, At(sheet, d, lane) * factor);
    }
    return sheet;
  }

  // Returns the same rows untransposed, each filled up to whole vectors.
  Lines<T> CopyOf(Matrix<const T> all, T factor) {
    const HeadRows<const T> rows = head_.OfQueries(all);
    const int64_t stride = RoundUp(rows.width, kWidth);
    T* const copy = NewSheet(stride);
    Pack<T>({rows.row(first_), 1, rows.stride}, rows.width, count_, copy, stride);
    for (int64_t at = 0; factor != 1 && at < count_ * stride; at += kWidth)
      Store(copy + at, Load<kWidth>(copy + at) * factor);
    return {copy, 1, stride};
  }

  // Writes each query's column of `sheet`, times its factor, to its row of `all`.
  void Unpack(T* sheet, const T* factors, Matrix<T> all) const {
    const HeadRows<T> rows = head_.OfQueries(all);
    for (int64_t lane = 0; lane < lanes_; lane += kWidth) {
      for (int64_t d = 0; d < rows.width; ++d)
        Put(sheet, d, lane, At(sheet, d, lane) * At(factors, 0, lane));
      const int64_t queries = std::min<int64_t>(kWidth, count_ - lane);
      for (int64_t d = 0; d < rows.width; d += kWidth) {
        const int64_t columns = std::min<int64_t>(kWidth, rows.width - d);
        alignas(kVectorBytes) T square[kWidth][kWidth];
        TransposeCorner(sheet + d * kPanelQueries + lane, kPanelQueries, columns, kWidth, square[0],
                        kWidth);
        for (int64_t i = 0; i < queries; ++i)
          StoreFirst(rows.row(first_ + lane + i) + d, Load<kWidth>(square[i]), columns);
      }
    }
  }

  // Calls `visit` for each block that the panel sees, with its scores, which are -inf where masked.
  template <class Visit>
  void ForEachBlock(Visit visit) {
    const int64_t seen_by_all = head_.KeysSeenBefore(first_ + 1);
    const int64_t seen = head_.KeysSeenBefore(first_ + count_);
    const auto blind_to = [&](int64_t key) {
      return std::max<int64_t>(head_.FirstToSee(key) - first_, 0);
    };
    for (int64_t key = 0, keys = 0; key < seen; key += keys) {
      keys = std::min(kBlockKeys, seen - key);
      if (key + keys > seen_by_all) {
        const int64_t unmasked = (seen_by_all - key) / kTileRows * kTileRows;
        keys = std::min(keys, std::max(unmasked, kMaskedBlockKeys));
      }
      const Block block{key, keys, blind_to(key) / kWidth * kWidth};
      Score(block, keys_, queries_, scores_);
      for (int64_t k = std::max(key, seen_by_all); k < key + keys; ++k) {
        T* const row = scores_ + (k - key) * kPanelQueries;
        std::fill(row + block.first_lane, row + blind_to(k), -std::numeric_limits<T>::infinity());
      }
      visit(block);
    }
  }

  // Sets out[key, query] to the inner product of the key's row and the query's column of `sheet`.
  void Score(const Block& block, HeadRows<const T> rows, const T* sheet, T* out) const {
    MultiplyBlock<T>(later_, {{rows.row(block.first_key), rows.stride, 1},
                              {sheet + block.first_lane, 1, kPanelQueries},
                              block.keys,
                              lanes_ - block.first_lane,
                              rows.width,
                              out + block.first_lane,
                              kPanelQueries,
                              /*adds=*/false});
  }

  // Adds each key's row, times weights[key, query], to each query's column of `sums`.
  void AddForQueries(const Block& block, const T* weights, HeadRows<const T> rows, T* sums) const {
    MultiplyBlock<T>(later_, {{rows.row(block.first_key), 1, rows.stride},
                              {weights + block.first_lane, 1, kPanelQueries},
                              rows.width,
                              lanes_ - block.first_lane,
                              block.keys,
                              sums + block.first_lane,
                              kPanelQueries,
                              /*adds=*/true});
  }

  // Adds each query's row, times weights[key, query], to each key's row of `all`.
  void AddForKeys(const Block& block, const T* weights, Lines<T> rows, Matrix<T> all) const {
    const HeadRows<T> sums = head_.OfKeys(all);
    MultiplyBlock<T>(later_, {{weights + block.first_lane, kPanelQueries, 1},
                              rows.From(0, block.first_lane),
                              block.keys,
                              sums.width,
                              count_ - block.first_lane,
                              sums.row(block.first_key),
                              sums.stride,
                              /*adds=*/true});
  }

  const Attention<T>& attention_;
  const Head& head_;
  HeadPrefetcher& later_;
  HeadRows<const T> keys_, values_;
  int64_t first_, count_, lanes_;
  T* free_;
  T* scores_;
  const T* queries_;
};

// Clears a head's gradients of keys and values, padding included, just before they are added to.
template <class T>
void ClearSums(const Head& head, int64_t rows, const AttentionGrads<T>& grads) {
  for (const HeadRows<T> sums : {head.OfKeys(grads.keys), head.OfKeys(grads.values)}) {
    for (int64_t i = 0; i < rows; ++i) std::fill_n(sums.row(i), sums.width, 0);
  }
}

template <class T, class Outputs>
void ListRowsOf(const Head& head, const Attention<T>& a, const Outputs& outputs,
                HeadPrefetcher& rows) {
  rows.Add(head.OfQueries(a.queries), head.queries);
  rows.Add(head.OfKeys(a.keys), head.keys);
  rows.Add(head.OfKeys(a.values), head.keys);
  rows.Add(head.OfQueries(outputs.out), head.queries);
  if constexpr (std::is_same_v<Outputs, AttentionGrads<T>>) {
    rows.Add(head.OfKeys(outputs.keys), head.keys);
    rows.Add(head.OfKeys(outputs.values), head.keys);
    rows.Add(head.OfQueries(outputs.queries), head.queries);
  }
}

}  // namespace

template <class T, class Outputs>
void AttendInTiles(const Attention<T>& a, const Outputs& outputs) {
  constexpr int64_t kWorthATask = 1 << 20;  // Multiplications.
  if (a.sequences == 0) return;
  const int64_t each =
      (a.queries.rows / a.sequences + kLanes<T>)*(a.keys.rows / a.sequences + kTileRows) *
      ((a.queries.width + a.values.width) / a.heads + 16);
  // If heads are too few for the threads, several share one's panels. For the gradient they cannot,
  // since every panel adds to the same keys.
  const int64_t heads = a.sequences * a.heads;
  const int64_t shares =
      std::is_same_v<Outputs, AttentionGrads<T>> ? 1 : CeilDiv(ThreadCount(), heads);
  // A piece has several heads, so that each can fetch the rows of the next.
  const int64_t piece =
      std::max(CeilDiv(kWorthATask * shares, each), heads / (int64_t{8} * ThreadCount()));
  const auto head_of = [&](int64_t i) {
    return a.HeadOf(i / shares / a.heads, i / shares % a.heads);
  };
  ParallelFor(heads * shares, piece, [&](int64_t begin, int64_t end) {
    const Scratch<T> memory(CPUPlace(), QueryPanel<T>::MemoryFor(a));
    for (int64_t i = begin; i < end; ++i) {
      const Head head = head_of(i);
      if constexpr (std::is_same_v<Outputs, AttentionGrads<T>>)
        ClearSums(head, a.key_starts[i / a.heads + 1] - head.first_key, outputs);
      HeadPrefetcher later;
      if (i + 1 < end) ListRowsOf(head_of(i + 1), a, outputs, later);
      for (int64_t panel = i % shares; panel * kPanelQueries < head.queries; panel += shares)
        QueryPanel<T>(a, head, panel * kPanelQueries, memory.data(), later).Run(outputs);
    }
  });
}

template void AttendInTiles(const Attention<float>&, const AttentionResults<float>&);
template void AttendInTiles(const Attention<double>&, const AttentionResults<double>&);
template void AttendInTiles(const Attention<float>&, const AttentionGrads<float>&);
template void AttendInTiles(const Attention<double>&, const AttentionGrads<double>&);

}  // namespace sparsefluid::kernels::cpu
