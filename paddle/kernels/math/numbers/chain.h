// Elementwise calls on equally many numbers, which DenseKernels::RunChain makes in one pass.
#pragma once

#include <variant>

#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/numbers/broadcast.h"

namespace sparsefluid::kernels {

// Applies the formula's `Gradient` to x and y.
struct GradientOf {
  UnaryFormula formula;
};

// One call of Map, MapGradient or Zip.
struct ChainLink {
  static constexpr int kMostInChain = 24;  // So many fit in the arguments of a CUDA kernel.
  static constexpr int kMostAxes = 3;      // Of `layout`.

  using Formula = std::variant<UnaryFormula, GradientOf, BinaryFormula>;

  // Numbers in memory, or if `data` is null, in a slot that the kernel provides. A slot holds what
  // an earlier link wrote there, and is never broadcast. Slots are numbered below kMostInChain.
  struct Numbers {
    void* data = nullptr;
    int slot = 0;
  };

  Formula formula;
  Broadcast layout;
  Numbers x, y, out;  // A unary formula has x as its y too.
};

}  // namespace sparsefluid::kernels
