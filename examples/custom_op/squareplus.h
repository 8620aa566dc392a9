// The kernels of squareplus, a smooth relu: (x + sqrt(x^2 + b)) / 2. They are written once, for any
// Device that has a `kKind`, and a ForEach(count, task) that calls task(i) for each i below count.
#pragma once

#include <cmath>

#include "paddle/operators/op.h"

namespace squareplus {

using sparsefluid::KernelContext, sparsefluid::OpKernel, sparsefluid::OpSchema;

template <class T>
struct Forward {
  const T* x;
  T b;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    out[i] = (x[i] + std::sqrt(x[i] * x[i] + b)) / 2;
  }
};

template <class T>
struct Backward {
  const T* x;
  T b;
  const T* upstream;
  T* gradient;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    gradient[i] = upstream[i] * (1 + x[i] / std::sqrt(x[i] * x[i] + b)) / 2;
  }
};

// A kernel's inputs and outputs are in its own device's memory.
template <class Device, class T>
struct Kernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto x = c.Values("X").span<const T>();
    const auto b = static_cast<T>(c.Attr<double>("b"));
    Device::ForEach(x.size, Forward<T>{x.data, b, c.Allocate("Out").data<T>()});
  }
};

template <class Device, class T>
struct GradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto x = c.Values("X").span<const T>();
    const auto b = static_cast<T>(c.Attr<double>("b"));
    const T* const upstream = c.Values("Out@GRAD").data<const T>();
    Device::ForEach(x.size, Backward<T>{x.data, b, upstream, c.Allocate("X@GRAD").data<T>()});
  }
};

template <class Device, class... Types>
void AddKernels(OpSchema& op, OpSchema& gradient) {
  using sparsefluid::DTypeOf;
  (op.Kernel(Device::kKind, DTypeOf<Types>(), std::make_shared<Kernel<Device, Types>>()), ...);
  (gradient.Kernel(Device::kKind, DTypeOf<Types>(), std::make_shared<GradKernel<Device, Types>>()),
   ...);
}

void AddCudaKernels(OpSchema& op, OpSchema& gradient);

}  // namespace squareplus
