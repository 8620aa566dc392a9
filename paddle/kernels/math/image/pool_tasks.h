// Tasks that pool the windows of planes, each of which is one channel of one image.
#pragma once

#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/image/windows.h"

namespace sparsefluid::kernels {

// No window may lie wholly in the padding.
template <class T>
struct PlanePooling {
  ImageWindows windows;
  bool takes_largest;
  bool counts_padding;  // In the divisor of an average.
  const T* planes;

  // Calls visit(pixel) for those under a window, and returns the divisor of their average.
  template <class Visit>
  SPARSEFLUID_HOST_DEVICE T VisitPixels(int64_t window, Visit visit) const {
    const WindowAxis y = windows.y, x = windows.x;
    const int64_t line = window / x.count, column = window % x.count;
    const int64_t top = y.Clamped(y.Pixel(line, 0)), bottom = y.Clamped(y.Pixel(line, y.length));
    const int64_t left = x.Clamped(x.Pixel(column, 0));
    const int64_t right = x.Clamped(x.Pixel(column, x.length));
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t j = left; j < right; ++j) visit(row * x.size + j);
    }
    return static_cast<T>(counts_padding ? windows.taps() : (bottom - top) * (right - left));
  }

  // The first of equal maxima wins, and so does a NaN.
  SPARSEFLUID_HOST_DEVICE int64_t LargestPixel(const T* plane, int64_t window) const {
    int64_t best = -1;
    VisitPixels(window, [&](int64_t pixel) {
      if (best < 0 || RanksAbove(plane[pixel], plane[best])) best = pixel;
    });
    return best;
  }
};

// A cell task, whose row is a plane and whose columns are its windows.
template <class T>
struct PoolWindows {
  PlanePooling<T> pooling;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const T* const plane = pooling.planes + i * pooling.windows.pixels();
    T* const results = out + i * pooling.windows.count();
    for (int64_t window = begin; window < end; ++window) {
      if (pooling.takes_largest) {
        results[window] = plane[pooling.LargestPixel(plane, window)];
      } else {
        T sum = 0;
        const T divisor = pooling.VisitPixels(window, [&](int64_t pixel) { sum += plane[pixel]; });
        results[window] = sum / divisor;
      }
    }
  }
};

// A row task over planes, since windows overlap. It adds to `planes_grad`.
template <class T>
struct PoolWindowsGrad {
  PlanePooling<T> pooling;
  const T* out_grad;
  T* planes_grad;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t first = i * pooling.windows.pixels(), count = pooling.windows.count();
    T* const grads = planes_grad + first;
    for (int64_t window = 0; window < count; ++window) {
      const T grad = out_grad[i * count + window];
      if (pooling.takes_largest) {
        grads[pooling.LargestPixel(pooling.planes + first, window)] += grad;
      } else {
        const T share = grad / pooling.VisitPixels(window, [](int64_t /*pixel*/) {});
        pooling.VisitPixels(window, [&](int64_t pixel) { grads[pixel] += share; });
      }
    }
  }
};

}  // namespace sparsefluid::kernels
