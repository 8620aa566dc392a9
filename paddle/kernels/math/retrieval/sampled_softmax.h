// The arithmetic of the sampled softmax. A slope is the derivative of a query's loss by a logit.
#pragma once

#include <limits>

#include "paddle/base/views.h"
#include "paddle/kernels/math/formulas.h"

namespace sparsefluid::kernels {

template <class T>
struct SampledSoftmax {
  static constexpr T kLeftOut = -std::numeric_limits<T>::infinity();

  Matrix<const T> queries;
  const T* positives;                  // [queries, P, width].
  Matrix<const int64_t> positive_ids;  // [queries, P].
  const int64_t* negative_ids;
  const T* positive_log_counts;  // Either may be null.
  const T* negative_log_counts;
  T scale;
  Matrix<T> negative_slopes;  // [queries, N]. On entry, the inner products.
  Matrix<T> positive_slopes;  // [queries, P].
  T* losses;

  SPARSEFLUID_HOST_DEVICE T Logit(T product, const T* log_counts, int64_t at) const {
    return log_counts != nullptr ? scale * product - log_counts[at] : scale * product;
  }

  // exp(logit - shift), where no logit is above the shift. What is too small to change a sum
  // becomes zero, since CPUs are slow on subnormal numbers.
  static SPARSEFLUID_HOST_DEVICE T Odds(T logit, T shift) {
    const T exponent = logit - shift;
    const T odds = Exponential(exponent < kLeastExponent ? kLeastExponent : exponent);
    return exponent < kLeastExponent ? 0 : odds;
  }

  // Requires query i's inner products in `positive_slopes`, and the total of its negatives' odds.
  // Sets its loss and those slopes, and returns the factor that turns odds into slopes.
  SPARSEFLUID_HOST_DEVICE T FinishQuery(int64_t i, T shift, T total) const {
    const int64_t count = positive_slopes.width;
    const T log_total = shift + std::log(total);
    T loss = 0;
    T share = 0;  // Of the probability, that the negatives have.
    for (int64_t at = i * count; at < (i + 1) * count; ++at) {
      const T gap = log_total - Logit(positive_slopes.data[at], positive_log_counts, at);
      const T odds = Odds(-std::abs(gap), 0);
      const T slope = (gap > 0 ? 1 : odds) / (1 + odds) / static_cast<T>(count);
      loss += Relu{}(gap) + std::log1p(odds);
      share += slope;
      positive_slopes.data[at] = -slope;
    }
    losses[i] = loss / static_cast<T>(count);
    return total == 0 ? 0 : share / total;
  }

 private:
  static constexpr T kLeastExponent = sizeof(T) == 4 ? -36 : -300;
};

// The gradients' terms that are no matrix product, as a task over the cells of the queries.
template <class T>
struct SampledSoftmaxGrad {
  Matrix<const T> queries;
  const T* positives;
  Matrix<const T> positive_slopes;
  const T* loss_grads;
  T scale;
  // Each of these may be null.
  T* query_grads;  // On entry, the negatives' slopes times the negatives.
  T* positive_grads;
  T* weighted_queries;  // What the negatives' slopes must multiply to give their gradient.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const int64_t width = queries.width;
    const T* const query = queries.row(i);
    const T weight = scale * loss_grads[i];
    for (int64_t at = i * positive_slopes.width; at < (i + 1) * positive_slopes.width; ++at) {
      const T slope = positive_slopes.data[at];
      if (positive_grads != nullptr)
        Scale(weight * slope, query, positive_grads + at * width, begin, end);
      if (query_grads == nullptr) continue;
      for (int64_t j = begin; j < end; ++j)
        query_grads[i * width + j] += slope * positives[at * width + j];
    }
    if (query_grads != nullptr)
      Scale(weight, query_grads + i * width, query_grads + i * width, begin, end);
    if (weighted_queries != nullptr) Scale(weight, query, weighted_queries + i * width, begin, end);
  }

 private:
  static SPARSEFLUID_HOST_DEVICE void Scale(T factor, const T* from, T* to, int64_t begin,
                                            int64_t end) {
    for (int64_t j = begin; j < end; ++j) to[j] = factor * from[j];
  }
};

}  // namespace sparsefluid::kernels
