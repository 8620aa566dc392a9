// How elementwise ops broadcast their inputs X and Y.
#pragma once

#include <initializer_list>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {

// An operand's shape at the result's rank. The one of lower rank starts at the attribute `axis`, if
// the op has that.
Dims Aligned(const OpContext& c, Key slot);

template <class T>
Tensor AlignedInput(const KernelContext& c, Key slot) {
  return NumberMath<T>(c).Read(slot).Reshaped(Aligned(c, slot));
}

// `others` are the operands beside X. Out has X's LoD, or else that of the first with one.
void InferBroadcast(InferContext& c, std::initializer_list<Key> others, DType dtype);

// Declares a replayable op from the numbers X and Y to an Out of their type.
OpSchema& AddBroadcastOp(OpRegistry& ops, const char* type, const char* doc);

}  // namespace sparsefluid::operators
