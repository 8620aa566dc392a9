// How an op describes its gradient to the backward pass.
#pragma once

#include <string>
#include <vector>

#include "paddle/framework/program/program.h"

namespace sparsefluid {

class GradBuilder {
 public:
  virtual ~GradBuilder() = default;

  virtual const OpDesc& forward() const = 0;
  // The declaration of a forward input.
  virtual const VarDesc& Input(const std::string& slot) const = 0;

  // The finished gradients of a forward output slot: zeros where the loss does not depend on one.
  virtual std::vector<std::string> OutputGrads(const std::string& slot) = 0;
  // Where to write the gradients of a forward input slot: an empty name where none is needed.
  // Ask once for each slot, and write every name that is not empty.
  virtual std::vector<std::string> InputGrads(const std::string& slot) = 0;

  virtual void Add(OpDesc op) = 0;

  // For an op that runs a program of its own: that program, with the backward ops of its `loss`.
  virtual Program Differentiated(const Program& inner, const std::string& loss) const = 0;

  // Adds the op that OpRegistry::AddGradient derived from the forward one.
  void AddDerivedOp();
};

}  // namespace sparsefluid
