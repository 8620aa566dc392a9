// How CPU kernels fetch, add and write rows.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "paddle/base/views.h"
#include "paddle/kernels/cpu/vectors.h"
#include "paddle/kernels/math/ids.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {

// Long enough that starting to prefetch is a small part of it.
constexpr int64_t RowsPerPiece(int64_t row_bytes) {
  return 2 * PieceFor(std::max(row_bytes, kLineBytes));
}

// The last step overlaps the one before it, so no width needs a slow tail.
template <int64_t Step>
void CopyInSteps(std::byte* to, const std::byte* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes - Step; at += Step) std::memcpy(to + at, from + at, Step);
  std::memcpy(to + bytes - Step, from + bytes - Step, Step);
}

inline void CopyRow(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes >= kLineBytes) {
    CopyInSteps<kLineBytes>(to, from, bytes);
  } else if (bytes >= 16) {
    CopyInSteps<16>(to, from, bytes);
  } else if (bytes >= 4) {
    CopyInSteps<4>(to, from, bytes);
  } else if (bytes > 0) {
    to[0] = from[0], to[bytes / 2] = from[bytes / 2], to[bytes - 1] = from[bytes - 1];
  }
}

// Prefetches into L2, which can have more misses in flight than L1. GCC takes a
// function that only prefetches to have no effect, and drops calls to it. The empty assembly
// statement is an effect.
inline void Prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");
}

// Prefetches into L1, for a loop that does little but read. With a constant size this has
// no branch. If the range is not aligned, its last line is left for the next call.
[[gnu::always_inline]] inline void PrefetchStretch(const void* stretch, int bytes) {
  const char* const first = static_cast<const char*>(stretch);
  for (int at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(first + at);
  if (bytes < kLineBytes) __builtin_prefetch(first + bytes - 1);
  asm volatile("");
}

// Prefetches lines that a loop will soon use, into the level that suits the processor. AMD's L1 can
// have as many misses in flight as its L2, and stopping short of it makes an update a tenth slower.
class LinePrefetcher {
 public:
  template <class... Addresses>
  [[gnu::always_inline]] void operator()(Addresses... addresses) const {
    if (into_l1_) {
      (PrefetchStretch(addresses, kLineBytes), ...);
    } else {
      (Prefetch(addresses), ...);
    }
  }

 private:
#ifdef __x86_64__
  bool into_l1_ = __builtin_cpu_is("amd") != 0;
#else
  bool into_l1_ = false;
#endif
};

// Asks for rows a fixed number of cache lines before they are needed.
class RowPrefetcher {
 public:
  explicit RowPrefetcher(int64_t row_bytes)
      : bytes_(std::clamp<int64_t>(row_bytes, 1, kLongestPrefix)),
        distance_(std::max<int64_t>(kLinesAhead / CeilDiv(bytes_, kLineBytes), 24)) {}

  int64_t distance() const { return distance_; }

  void operator()(const void* row) const {
    const char* first = static_cast<const char*>(row);
    Prefetch(first);
    if (bytes_ == kLineBytes) return;
#pragma GCC unroll 16
    for (int64_t offset = kLineBytes; offset < kLongestPrefix; offset += kLineBytes) {
      if (offset >= bytes_) break;
      Prefetch(first + offset);
    }
    if (bytes_ % kLineBytes != 0) Prefetch(first + bytes_ - 1);
  }

 private:
  static constexpr int64_t kLinesAhead = 128;
  static constexpr int64_t kLongestPrefix = 1024;  // The hardware follows a longer row itself.

  int64_t bytes_;
  int64_t distance_;
};

// The `announce` of SumRows for a run through row_at(i), for i in [begin, end). Making it asks for
// the first rows.
template <class RowAt>
class RowsAhead {
 public:
  RowsAhead(RowAt row_at, int64_t begin, int64_t end, int64_t width)
      : row_at_(row_at), last_(end - 1) {
    const int64_t row_bytes = std::max<int64_t>(width * sizeof *row_at(0), 1);
    distance_ = std::clamp<int64_t>(kBytesAhead / row_bytes, 24, 128);
    const RowPrefetcher prefetch(row_bytes);
    for (int64_t i = begin; i < std::min(begin + distance_, end); ++i) prefetch(row_at(i));
  }

  [[gnu::always_inline]] void operator()(int64_t i, int64_t column, int bytes) const {
    PrefetchStretch(row_at_(std::min(i + distance_, last_)) + column, bytes);
  }

 private:
  static constexpr int64_t kBytesAhead = 12 << 10;  // Well within a small L1 cache.

  RowAt row_at_;
  int64_t last_;
  int64_t distance_;
};

// Writes the rows of one output from one thread. An output too large to stay in the cache
// bypasses it, which saves reading every line before overwriting it.
class RowWriter {
 public:
  explicit RowWriter(RawRows out)
      : out_(out),
        streams_(out.rows * out.width >= kStreamFromBytes && out.width % kLineBytes == 0 &&
                 reinterpret_cast<uintptr_t>(out.data) % kLineBytes == 0) {}
  RowWriter(const RowWriter&) = delete;
  RowWriter& operator=(const RowWriter&) = delete;
  ~RowWriter() {
#ifdef __SSE2__
    if (streams_) _mm_sfence();
#endif
  }

  void Write(int64_t index, const void* row) const {
    std::byte* to = out_.row(index);
    const auto* from = static_cast<const std::byte*>(row);
    const int64_t bytes = out_.width;
    if (streams_) {
      for (int64_t at = 0; at < bytes; at += kLineBytes) StreamLine(to + at, from + at);
    } else {
      CopyRow(to, from, bytes);
    }
  }

 private:
  static constexpr int64_t kStreamFromBytes = 8 << 20;

  static void StreamLine(std::byte* to, const std::byte* from) {
#if defined(__AVX512F__)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
#elif defined(__SSE2__)
    for (int i = 0; i < 4; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
    }
#else
    std::memcpy(to, from, kLineBytes);
#endif
  }

  RawRows out_;
  bool streams_;
};

// Rows [begin, end) of a gather. A row that is out of range reads as `zeros`, with no branch, since
// missing ids come at random.
inline void GatherRows(ConstRawRows table, const int64_t* rows, RawRows out, int64_t begin,
                       int64_t end, const void* zeros) {
  const auto row_at = [=](int64_t i) {
    const int64_t is_outside = -int64_t{!InRange(rows[i], table.rows)};
    const auto inside =
        reinterpret_cast<intptr_t>(table.data) + (rows[i] & ~is_outside) * table.width;
    return std::bit_cast<const void*>((inside & ~is_outside) |
                                      (reinterpret_cast<intptr_t>(zeros) & is_outside));
  };
  const RowPrefetcher prefetch(table.width);
  const RowWriter writer(out);
  for (int64_t i = begin; i < std::min(begin + prefetch.distance(), end); ++i) prefetch(row_at(i));
  for (int64_t i = begin; i < end; ++i) {
    prefetch(row_at(std::min(i + prefetch.distance(), end - 1)));
    writer.Write(i, row_at(i));
  }
}

// Calls body(width), with a constant in place of a narrow width that is common. A loop over such
// rows would spend more time on its own branches than on their numbers.
template <class T, class Body>
[[gnu::always_inline]] inline auto WithCommonWidth(int64_t width, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (width == 8) return body(std::integral_constant<int64_t, 8>());
    if (width == 16) return body(std::integral_constant<int64_t, 16>());
    if (width == 32) return body(std::integral_constant<int64_t, 32>());
  }
  return body(width);
}

template <int Lanes, class Body>
[[gnu::always_inline]] inline void ForEachNarrowVector(int64_t width, Body body) {
  if ((width & Lanes) != 0) body.template operator()<Lanes>(width & -(2 * Lanes));
  if constexpr (Lanes > 1) ForEachNarrowVector<Lanes / 2>(width, body);
}

// Covers a row with calls of body<lanes>(first column): whole vectors, and then ever narrower ones.
template <int Lanes, class Body>
[[gnu::always_inline]] inline void ForEachVector(int64_t width, Body body) {
  for (int64_t j = 0; j + Lanes <= width; j += Lanes) body.template operator()<Lanes>(j);
  if ((width & (Lanes - 1)) != 0) ForEachNarrowVector<Lanes / 2>(width, body);
}

// Adding this changes no number, not even the sign of a zero.
template <class T>
inline constexpr T kNothing = -T{0};

// Adds rows [begin, end) to `start`, or without one to `out`, in as many steps of `Count` vectors
// as fit from `column` on. Returns the column where it stopped.
template <int Lanes, int Count, class T, class RowAt, class WeightAt, class Announce>
[[gnu::always_inline]] inline int64_t AddColumns(Span<T> out, int64_t column, int64_t begin,
                                                 int64_t end, std::optional<T> start, RowAt row_at,
                                                 WeightAt weight_at, Announce announce) {
  constexpr int kStep = Count * Lanes;
  for (; column + kStep <= out.size; column += kStep) {
    T* const stored = out.data + column;
    Vector<T, Lanes> sums[Count];
    for (int v = 0; v < Count; ++v)
      sums[v] = start ? *start - Vector<T, Lanes>{} : Load<Lanes>(stored + v * Lanes);
#pragma GCC unroll 1
    for (int64_t i = begin; i < end; ++i) {
      const auto* const row = row_at(i) + column;
      announce(i, column, kStep * sizeof *row);
      const T weight = weight_at(i);
#pragma GCC unroll 8
      for (int v = 0; v < Count; ++v) sums[v] += Load<Lanes>(row + v * Lanes) * weight;
    }
    for (int v = 0; v < Count; ++v) Store(stored + v * Lanes, sums[v]);
  }
  return column;
}

// All the columns from `column` on, in ever narrower vectors.
template <int Lanes, class T, class... Rest>
[[gnu::always_inline]] inline void AddTail(Span<T> out, int64_t column, const Rest&... rest) {
  column = AddColumns<Lanes, 1>(out, column, rest...);
  if constexpr (Lanes > 1) {
    if (column < out.size) AddTail<Lanes / 2>(out, column, rest...);
  }
}

// A `weight_at` of 1, which the compiler removes.
inline constexpr auto kUnweighed = [](int64_t /*i*/) { return 1; };

template <class T>
[[gnu::always_inline]] inline void AddRow(Span<T> sum, const T* row, T weight) {
  AddTail<kLanes<T>>(
      sum, 0, 0, 1, std::optional<T>(), [=](int64_t /*i*/) { return row; },
      [=](int64_t /*i*/) { return weight; }, [](auto... /*stretch*/) {});
}

// Sets `out` to `start` plus row_at(i) * weight_at(i) for each i in [begin, end), in that order.
// The rows may be of halves. It takes a few rows and columns at a time, so that sums stay in
// registers and rows in cache, and calls announce(i, column, bytes) for each such stretch of a row.
template <class T, class RowAt, class WeightAt, class Announce>
[[gnu::always_inline]] inline void SumRows(Span<T> out, T start, int64_t begin, int64_t end,
                                           RowAt row_at, WeightAt weight_at, Announce announce) {
  constexpr int64_t kRowsAtOnce = 16;
  for (int64_t first = begin; first < end; first += kRowsAtOnce) {
    const int64_t last = std::min(end, first + kRowsAtOnce);
    const std::optional<T> from = first == begin ? std::optional(start) : std::nullopt;
    int64_t column =
        AddColumns<kLanes<T>, 8>(out, 0, first, last, from, row_at, weight_at, announce);
    column = AddColumns<kLanes<T>, 4>(out, column, first, last, from, row_at, weight_at, announce);
    column = AddColumns<kLanes<T>, 2>(out, column, first, last, from, row_at, weight_at, announce);
    AddTail<kLanes<T>>(out, column, first, last, from, row_at, weight_at, announce);
  }
}

}  // namespace sparsefluid::kernels::cpu
