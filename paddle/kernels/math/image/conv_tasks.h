// Tasks that make a convolution a matrix product. Images are [samples, channels, pixels], and their
// unfolded windows [channels, taps, samples, windows].
#pragma once

#include "paddle/kernels/math/image/windows.h"

namespace sparsefluid::kernels {

// A row is one tap of one channel of one sample, in every window. The padding gives zeros.
template <class T>
struct UnfoldWindows {
  ImageWindows windows;
  int64_t samples, channels;
  const T* images;
  T* unfolded;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const WindowAxis y = windows.y, x = windows.x;
    const int64_t tap = i / samples % windows.taps(), channel = i / samples / windows.taps();
    const T* const plane = images + (i % samples * channels + channel) * windows.pixels();
    T* const out = unfolded + i * windows.count();
    for (int64_t j = begin; j < end; ++j) out[j] = 0;

    const int64_t tap_y = tap / x.length, tap_x = tap % x.length;
    const int64_t left = x.WindowsBefore(0, tap_x), right = x.WindowsBefore(x.size, tap_x);
    for (int64_t line = begin / x.count; line * x.count < end; ++line) {
      const int64_t pixel_y = y.Pixel(line, tap_y), start = line * x.count;
      if (pixel_y < 0 || pixel_y >= y.size) continue;
      const int64_t first = begin - start > left ? begin - start : left;
      const int64_t last = end - start < right ? end - start : right;
      SPARSEFLUID_INDEPENDENT_ITERATIONS
      for (int64_t j = first; j < last; ++j)
        out[start + j] = plane[pixel_y * x.size + x.Pixel(j, tap_x)];
    }
  }
};

// The gradient of UnfoldWindows: each pixel adds up the taps over it. A row is a line of pixels.
template <class T>
struct FoldWindows {
  ImageWindows windows;
  int64_t samples, channels;
  const T* unfolded;
  T* images;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const WindowAxis y = windows.y, x = windows.x;
    const int64_t channel = i / y.size % channels, sample = i / y.size / channels;
    T* const out = images + i * x.size;
    for (int64_t j = begin; j < end; ++j) out[j] = 0;
    for (int64_t tap_y = 0; tap_y < y.length; ++tap_y) {
      const int64_t line = y.WindowsBefore(i % y.size, tap_y);
      if (line == y.count || y.Pixel(line, tap_y) != i % y.size) continue;
      for (int64_t tap_x = 0; tap_x < x.length; ++tap_x) {
        const int64_t tap = (channel * y.length + tap_y) * x.length + tap_x;
        const T* const from = unfolded + ((tap * samples + sample) * y.count + line) * x.count;
        const int64_t last = x.WindowsBefore(end, tap_x);
        SPARSEFLUID_INDEPENDENT_ITERATIONS
        for (int64_t j = x.WindowsBefore(begin, tap_x); j < last; ++j)
          out[x.Pixel(j, tap_x)] += from[j];
      }
    }
  }
};

}  // namespace sparsefluid::kernels
