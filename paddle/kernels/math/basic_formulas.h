// The formulas that optimizers share with elementwise ops. They are apart from formulas.h, so that
// adding a formula there recompiles no table or executor.
#pragma once

#include "paddle/base/host_device.h"

namespace sparsefluid::kernels {

struct Clip {
  double low, high;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x < T(low) ? T(low) : (x > T(high) ? T(high) : x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return T(low) < x && x < T(high) ? grad : 0;
  }
};

struct Square {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x * x;
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return 2 * x * grad;
  }
};

struct Sign {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x > 0 ? 1 : (x < 0 ? -1 : x);
  }
};

struct DivideOrZero {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return y == 0 ? 0 : x / (y == 0 ? 1 : y);
  }
};

}  // namespace sparsefluid::kernels
