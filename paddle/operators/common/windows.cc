#include "paddle/operators/common/windows.h"

#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void CopyBetweenWindows(const KernelContext& c, const Tensor& from, const Window& source,
                        const Tensor& to, const Window& target) {
  const int64_t count = source.sizes.numel();
  if (count == 0) return;
  const int64_t bytes = SizeOf(to.dtype());
  kernels::CopyStrided task{from.raw() + source.offset * bytes, to.raw() + target.offset * bytes,
                            bytes, 0};
  for (int axis = 0; axis < source.sizes.rank(); ++axis) {
    kernels::CopyStrided::Axis next{source.sizes[axis], source.strides[axis], target.strides[axis]};
    if (next.size == 1) continue;
    // Neighbours that step alike become one axis, so that inner loops are long.
    if (task.rank > 0 && task.axes[task.rank - 1].from_stride == next.from_stride * next.size &&
        task.axes[task.rank - 1].to_stride == next.to_stride * next.size) {
      next.size *= task.axes[--task.rank].size;
    }
    task.axes[task.rank++] = next;
  }
  if (task.rank == 0) task.axes[task.rank++] = {1, 1, 1};
  const int64_t width = task.axes[task.rank - 1].size;
  LaunchOnCells<float>(c, task, count / width, width, 1);
}

}  // namespace

Window::Window(const Dims& whole) : sizes(whole) {
  for (int axis = 0; axis < whole.rank(); ++axis)
    strides[axis] = whole.Product(axis + 1, whole.rank());
}

Window Window::Repeating(const Dims& whole, int64_t times, int axis) {
  Window window({whole.Product(0, axis), 1, whole.Product(axis, whole.rank())});
  window.Cut(1, 0, times, 0);
  return window;
}

void Window::Cut(int axis, int64_t first, int64_t count, int64_t step) {
  offset += first * strides[axis];
  sizes[axis] = count;
  if (count > 1) strides[axis] *= step;  // Otherwise the step may be huge.
}

Window Window::Swapped(int a, int b) const {
  Window swapped = *this;
  std::swap(swapped.sizes[a], swapped.sizes[b]);
  std::swap(swapped.strides[a], swapped.strides[b]);
  return swapped;
}

Tensor ReadWindow(const KernelContext& c, const Tensor& whole, const Window& window) {
  Tensor part(c.place(), whole.dtype(), window.sizes);
  CopyBetweenWindows(c, whole, window, part, Window(window.sizes));
  return part;
}

Tensor Broadcasted(const KernelContext& c, const Tensor& x, const Dims& larger) {
  if (x.dims() == larger) return x;
  Window window(x.dims());
  for (int axis = 0; axis < larger.rank(); ++axis) {
    if (x.dims()[axis] == 1) window.Cut(axis, 0, larger[axis], 0);
  }
  return ReadWindow(c, x, window);
}

void WriteWindow(const KernelContext& c, const Tensor& part, const Window& window,
                 const Tensor& whole) {
  CopyBetweenWindows(c, part.Reshaped(window.sizes), Window(window.sizes), whole, window);
}

}  // namespace sparsefluid::operators
