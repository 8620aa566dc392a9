// Scaled dot-product attention, as the kernels of every device take it.
#pragma once

#include <algorithm>

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// Where each sequence starts among the rows of a matrix.
struct SequenceStarts {
  const int64_t* offsets;  // Null if every sequence has `longest` rows.
  int64_t longest;

  SPARSEFLUID_HOST_DEVICE int64_t operator[](int64_t sequence) const {
    return offsets != nullptr ? offsets[sequence] : sequence * longest;
  }
};

// One head's columns in one sequence's rows.
template <class T>
struct HeadRows {
  T* data;
  int64_t stride, width;

  SPARSEFLUID_HOST_DEVICE T* row(int64_t i) const { return data + i * stride; }
};

// One head of one sequence. Its queries and its keys are each numbered from 0.
struct Head {
  int64_t number, heads;
  int64_t first_query, queries;
  int64_t first_key, keys;  // Padding is not counted.
  int64_t reach;            // Query i sees the keys up to i + reach.

  // How many keys the queries before `end` see among them.
  SPARSEFLUID_HOST_DEVICE int64_t KeysSeenBefore(int64_t end) const {
    return std::clamp<int64_t>(end + reach, 0, keys);
  }
  SPARSEFLUID_HOST_DEVICE int64_t FirstToSee(int64_t key) const {
    return std::max<int64_t>(key - reach, 0);
  }

  // These take a matrix that has a row for each query, or for each key.
  template <class T>
  SPARSEFLUID_HOST_DEVICE HeadRows<T> OfQueries(Matrix<T> all) const {
    return {all.row(first_query) + number * (all.width / heads), all.width, all.width / heads};
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE HeadRows<T> OfKeys(Matrix<T> all) const {
    return {all.row(first_key) + number * (all.width / heads), all.width, all.width / heads};
  }
};

// The heads of each matrix lie side by side.
template <class T>
struct Attention {
  Matrix<const T> queries, keys, values;
  int64_t sequences, heads;
  SequenceStarts query_starts, key_starts;
  const int64_t* key_counts;  // Of each sequence, before its padding. Null if there is none.
  bool is_causal;
  T scale;

  SPARSEFLUID_HOST_DEVICE Head HeadOf(int64_t sequence, int64_t head) const {
    const int64_t query_rows = query_starts[sequence + 1] - query_starts[sequence];
    const int64_t key_rows = key_starts[sequence + 1] - key_starts[sequence];
    return {
        head,
        heads,
        query_starts[sequence],
        query_rows,
        key_starts[sequence],
        key_counts != nullptr ? std::clamp<int64_t>(key_counts[sequence], 0, key_rows) : key_rows,
        is_causal ? key_rows - query_rows : key_rows};
  }
};

// A query that sees no key gets zeros in both.
template <class T>
struct AttentionResults {
  Matrix<T> out;
  Matrix<T> log_sums;  // [queries, heads]: the log of each softmax's divisor.
};

template <class T>
struct AttentionGrads {
  Matrix<const T> out, log_sums;
  Matrix<const T> expected;  // [queries, heads]: the inner product of a result and its gradient.
  Matrix<T> queries, keys, values;
};

}  // namespace sparsefluid::kernels
