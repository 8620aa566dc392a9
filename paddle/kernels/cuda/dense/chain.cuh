// A chain of elementwise calls in one launch. A thread takes its number through every link.
#pragma once

#include <type_traits>
#include <utility>
#include <variant>

#include "paddle/base/error.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/math/numbers/chain.h"

namespace sparsefluid::kernels::cuda {

// Returns apply(formula) for the formula that the variant holds. std::visit would use a table of
// the host's functions.
template <class T, class... Formula, class Apply>
SPARSEFLUID_HOST_DEVICE T ApplyHeld(const std::variant<Formula...>& held, const Apply& apply) {
  T result = 0;
  static_cast<void>(((std::holds_alternative<Formula>(held) &&
                      (result = apply(*std::get_if<Formula>(&held)), 1)) ||
                     ...));
  return result;
}

// A link with 32-bit indices, so that a whole chain fits in a kernel's arguments.
struct NarrowLink {
  struct Axis {
    uint32_t size, x_stride, y_stride;
  };

  ChainLink::Formula formula;
  ChainLink::Numbers x, y, out;
  int rank;
  Axis axes[ChainLink::kMostAxes];
};

template <class T>
struct ChainThread {
  NarrowLink links[ChainLink::kMostInChain];
  int count;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    T slots[ChainLink::kMostInChain];
    for (int k = 0; k < count; ++k) {
      const NarrowLink& link = links[k];
      uint32_t x_at = 0;
      uint32_t y_at = 0;
      auto rest = static_cast<uint32_t>(i);
      for (int axis = 0; axis < link.rank; ++axis) {
        const NarrowLink::Axis along = link.axes[axis];
        const uint32_t outer = axis + 1 < link.rank ? rest / along.size : 0;
        x_at += (rest - outer * along.size) * along.x_stride;
        y_at += (rest - outer * along.size) * along.y_stride;
        rest = outer;
      }
      const T x = *Find(link.x, x_at, slots);
      const T y = *Find(link.y, y_at, slots);
      *Find(link.out, i, slots) = Apply(link.formula, x, y);
    }
  }

  SPARSEFLUID_HOST_DEVICE static T* Find(ChainLink::Numbers numbers, int64_t at, T* slots) {
    return numbers.data != nullptr ? static_cast<T*>(numbers.data) + at : slots + numbers.slot;
  }

  SPARSEFLUID_HOST_DEVICE static T Apply(const ChainLink::Formula& formula, T x, T y) {
    if (const auto* binary = std::get_if<BinaryFormula>(&formula))
      return ApplyHeld<T>(*binary, [=](const auto& f) { return f(x, y); });
    if (const auto* unary = std::get_if<UnaryFormula>(&formula))
      return ApplyHeld<T>(*unary, [=](const auto& f) { return f(x); });
    return ApplyHeld<T>(std::get_if<GradientOf>(&formula)->formula,
                        [=](const auto& f) { return SlopeOf(f, x, y); });
  }

  template <class Formula>
  SPARSEFLUID_HOST_DEVICE static T SlopeOf(const Formula& formula, T at, T grad) {
    if constexpr (HasGradient<Formula>) {
      return formula.Gradient(at, grad);
    } else {
      return 0;
    }
  }
};

template <class T>
void LaunchChain(Span<const ChainLink> links) {
  static_assert(sizeof(ChainThread<T>) < 4000 && std::is_trivially_copyable_v<ChainThread<T>>);
  Require(links[0].layout.count <= INT32_MAX, "a chain has too many numbers");
  ChainThread<T> chain{};
  for (const ChainLink& link : links) {
    NarrowLink& narrow = chain.links[chain.count++];
    narrow = {link.formula, link.x, link.y, link.out, link.layout.rank, {}};
    for (int axis = 0; axis < narrow.rank; ++axis) {
      const Broadcast::Axis& along = link.layout.axes[axis];
      narrow.axes[axis] = {uint32_t(along.size), uint32_t(along.x_stride),
                           uint32_t(along.y_stride)};
    }
  }
  Launch(links[0].layout.count, chain);
}

}  // namespace sparsefluid::kernels::cuda
