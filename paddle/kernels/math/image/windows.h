// Where the windows of a convolution or a pooling lie in an image.
#pragma once

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

struct WindowAxis {
  int64_t size;    // Of the image.
  int64_t count;   // Of windows.
  int64_t length;  // Of a window, in taps.
  int64_t stride, dilation;
  int64_t before;  // The padding in front of the image.

  // The pixel under a window's tap, which may lie outside the image.
  SPARSEFLUID_HOST_DEVICE int64_t Pixel(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - before;
  }
  // How many windows have that tap in front of that pixel.
  SPARSEFLUID_HOST_DEVICE int64_t WindowsBefore(int64_t pixel, int64_t tap) const {
    const int64_t distance = pixel - Pixel(0, tap);
    if (distance <= 0) return 0;
    const int64_t windows = stride == 1 ? distance : CeilDiv(distance, stride);
    return windows < count ? windows : count;
  }
  SPARSEFLUID_HOST_DEVICE int64_t Clamped(int64_t pixel) const {
    return pixel < 0 ? 0 : (pixel < size ? pixel : size);
  }
};

struct ImageWindows {
  WindowAxis y, x;

  SPARSEFLUID_HOST_DEVICE int64_t pixels() const { return y.size * x.size; }
  SPARSEFLUID_HOST_DEVICE int64_t count() const { return y.count * x.count; }
  SPARSEFLUID_HOST_DEVICE int64_t taps() const { return y.length * x.length; }
};

}  // namespace sparsefluid::kernels
