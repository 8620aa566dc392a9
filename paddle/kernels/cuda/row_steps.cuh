// Lets every rule be applied with a thread for each weight. A row-wise rule needs a kernel before
// that one, in which a thread reads a whole row's gradient and leaves the row's rate.
#pragma once

#include "paddle/kernels/math/update_rules.h"

namespace sparsefluid::kernels::cuda {

template <class T, class Rule>
struct RowSteps {
  Rule rule;
  T* rates;  // For a row-wise rule.

  SPARSEFLUID_HOST_DEVICE void Prepare(int64_t i, const UpdateTarget<T>& target, int64_t row,
                                       const T* gradient) const {
    if constexpr (RowwiseRule<Rule>) {
      rates[i] = rule.Read().ForRow(target.states[0][row], {gradient, target.width}).rate;
    }
  }

  SPARSEFLUID_HOST_DEVICE auto At(int64_t i) const {
    if constexpr (RowwiseRule<Rule>) {
      return typename Sgd<T>::Step{rates[i]};
    } else {
      return rule.Read();
    }
  }
};

}  // namespace sparsefluid::kernels::cuda
