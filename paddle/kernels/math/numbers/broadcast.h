// Where the two operands of each element of an elementwise result are.
#pragma once

#include "paddle/base/dims.h"
#include "paddle/base/host_device.h"

namespace sparsefluid::kernels {

struct Broadcast {
  // All three have one rank, and each size of x and y is that of `out` or 1.
  Broadcast(const Dims& out, const Dims& x, const Dims& y) : count(out.numel()) {
    int64_t x_stride = 1;
    int64_t y_stride = 1;
    for (int i = out.rank() - 1; i >= 0; --i) {
      if (out[i] != 1) AddOuterAxis({out[i], x[i] == 1 ? 0 : x_stride, y[i] == 1 ? 0 : y_stride});
      x_stride *= x[i];
      y_stride *= y[i];
    }
  }

  struct Offsets {
    int64_t x, y;
  };
  SPARSEFLUID_HOST_DEVICE Offsets At(int64_t index) const {
    Offsets offsets{0, 0};
    for (int i = 0; i < rank; ++i) {
      const int64_t outer = i + 1 < rank ? index / axes[i].size : 0;
      offsets.x += (index - outer * axes[i].size) * axes[i].x_stride;
      offsets.y += (index - outer * axes[i].size) * axes[i].y_stride;
      index = outer;
    }
    return offsets;
  }

  struct Axis {
    int64_t size = 1, x_stride = 0, y_stride = 0;
  };
  int64_t count;
  int rank = 0;
  Axis axes[Dims::kMaxRank];  // The innermost first. Its strides are 0 or 1.

 private:
  // Neighbours that step alike become one axis, so that inner loops are long.
  void AddOuterAxis(const Axis& axis) {
    if (rank > 0) {
      Axis& inner = axes[rank - 1];
      if (axis.x_stride == inner.x_stride * inner.size &&
          axis.y_stride == inner.y_stride * inner.size) {
        inner.size *= axis.size;
        return;
      }
    }
    axes[rank++] = axis;
  }
};

}  // namespace sparsefluid::kernels
