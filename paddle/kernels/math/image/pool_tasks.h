// Tasks that pool the windows of planes, each of which is one channel of one image.
#pragma once

#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/image/windows.h"
#include "paddle/kernels/math/numbers/lanes.h"

namespace sparsefluid::kernels {

// The pixels of a plane that lie under one window.
struct PixelBox {
  int64_t top, bottom, left, right;
  int64_t stride;  // From one line of the plane to the next.

  SPARSEFLUID_HOST_DEVICE int64_t first() const { return top * stride + left; }

  template <class Visit>
  SPARSEFLUID_HOST_DEVICE void ForEachPixel(Visit visit) const {
    for (int64_t line = top * stride; line < bottom * stride; line += stride) {
      for (int64_t j = left; j < right; ++j) visit(line + j), StayScalar();
    }
  }
};

// No window may lie wholly in the padding.
template <class T>
struct PlanePooling {
  ImageWindows windows;
  bool takes_largest;
  bool counts_padding;  // In the divisor of an average.
  const T* planes;

  // Calls visit(window, box) for the windows [begin, end) of a plane.
  template <class Visit>
  SPARSEFLUID_HOST_DEVICE void ForEachWindow(int64_t begin, int64_t end, Visit visit) const {
    const WindowAxis y = windows.y, x = windows.x;
    for (int64_t line = begin / x.count; begin < end; ++line) {
      const int64_t top = y.Clamped(y.Pixel(line, 0)), bottom = y.Clamped(y.Pixel(line, y.length));
      for (int64_t j = begin - line * x.count; j < x.count && begin < end; ++j, ++begin) {
        visit(begin, PixelBox{top, bottom, x.Clamped(x.Pixel(j, 0)),
                              x.Clamped(x.Pixel(j, x.length)), x.size});
      }
    }
  }

  SPARSEFLUID_HOST_DEVICE T DivisorOf(const PixelBox& box) const {
    return T(counts_padding ? windows.taps() : (box.bottom - box.top) * (box.right - box.left));
  }

  // A NaN wins. The comparisons are apart so that neither needs a branch.
  static SPARSEFLUID_HOST_DEVICE T LargestIn(const T* plane, const PixelBox& box) {
    T largest = plane[box.first()];
    int nans = 0;
    box.ForEachPixel([&](int64_t pixel) {
      largest = Larger{}(largest, plane[pixel]);
      nans += std::isnan(plane[pixel]) ? 1 : 0;
    });
    return nans > 0 ? T(NAN) : largest;
  }

  // The first of equal maxima wins.
  static SPARSEFLUID_HOST_DEVICE int64_t LargestPixel(const T* plane, const PixelBox& box) {
    const T largest = LargestIn(plane, box);
    int64_t found = INT64_MAX;
    box.ForEachPixel([&](int64_t pixel) {
      const int64_t if_smaller = RanksAbove(largest, plane[pixel]) * INT64_MAX;
      found = Minimum{}(found, pixel | if_smaller);
    });
    return found;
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
    pooling.ForEachWindow(begin, end, [&](int64_t window, const PixelBox& box) {
      if (pooling.takes_largest) {
        results[window] = pooling.LargestIn(plane, box);
      } else {
        T sum = 0;
        box.ForEachPixel([&](int64_t pixel) { sum += plane[pixel]; });
        results[window] = sum / pooling.DivisorOf(box);
      }
    });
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
    pooling.ForEachWindow(0, count, [&](int64_t window, const PixelBox& box) {
      const T grad = out_grad[i * count + window];
      if (pooling.takes_largest) {
        grads[pooling.LargestPixel(pooling.planes + first, box)] += grad;
      } else {
        const T share = grad / pooling.DivisorOf(box);
        box.ForEachPixel([&](int64_t pixel) { grads[pixel] += share; });
      }
    });
  }
};

}  // namespace sparsefluid::kernels
