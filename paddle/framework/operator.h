// Runs one op on variables.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/framework/op_frame.h"
#include "paddle/framework/scope.h"
#include "paddle/framework/step.h"

namespace sparsefluid {

// An op with its names and attributes resolved, to be run many times.
class BoundOp {
 public:
  using Resolver = FunctionRef<Variable*(const Argument& argument, bool is_output)>;

  // The variables must outlive this. If `lasting`, its outputs outlive the step: then they never
  // borrow a feed's memory, and on CUDA are not written until the checks before them have passed.
  BoundOp(OpDesc op, Resolver resolve, bool lasting);

  // On CUDA a bad id may surface only in a later Step::Settle.
  void Run(Step& step);
  // Fails as Run would for bad input, but computes nothing.
  void Check(Step& step);

  std::vector<std::string> Writes() const { return frame_.schema.Writes(frame_.op); }

 private:
  void WithKernel(Step& step, FunctionRef<void(const OpKernel&, KernelContext&)> use);
  void ReadInputs(Place place);
  void WriteOutputs();
  void DropHeldValues();

  OpFrame frame_;
  bool lasting_;
};

// Runs an op by itself, as tests of an op do. Outputs that the scope lacks are created in it.
void RunOp(const OpDesc& op, const Scope& scope, Place place);

}  // namespace sparsefluid
