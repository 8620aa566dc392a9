// Strided views of a tensor of any type. Slicing, reversing, transposing, padding and repeating are
// each a copy from or into one. Both copies go through KernelContext::Launch.
#pragma once

#include <array>

#include "paddle/framework/runtime/kernel_context.h"

namespace sparsefluid::operators {

struct Window {
  // The whole of a tensor of that shape.
  explicit Window(const Dims& whole);
  // A tensor of that shape, `times` times over, along a new axis before `axis`. It has three axes.
  static Window Repeating(const Dims& whole, int64_t times, int axis = 0);

  // Keeps `count` positions of an axis, from `first` on and `step` apart.
  void Cut(int axis, int64_t first, int64_t count, int64_t step = 1);
  // Returns the same elements, with two axes exchanged.
  Window Swapped(int a, int b) const;

  Dims sizes;
  std::array<int64_t, Dims::kMaxRank> strides{};  // In elements, as is the offset.
  int64_t offset = 0;
};

// Returns the window's elements of `whole` as a new tensor.
Tensor ReadWindow(const KernelContext& c, const Tensor& whole, const Window& window);

// Repeats `x` along its axes of size 1, until it has the shape `larger`, of the same rank.
Tensor Broadcasted(const KernelContext& c, const Tensor& x, const Dims& larger);

// Copies `part` into the window of `whole`. The window may not show an element twice.
void WriteWindow(const KernelContext& c, const Tensor& part, const Window& window,
                 const Tensor& whole);

}  // namespace sparsefluid::operators
