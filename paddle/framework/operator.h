// Runs one op on variables.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/framework/runtime/step.h"
#include "paddle/framework/schema/op_frame.h"
#include "paddle/framework/scope.h"

namespace sparsefluid {

class LaterUpdates;

// An op with its names and attributes resolved, to be run many times.
class BoundOp {
 public:
  using Resolver = FunctionRef<Variable*(const Argument& argument, bool is_output)>;

  // The variables must outlive this. If `lasting`, its outputs outlive the step: then they never
  // borrow a feed's memory, and on CUDA are not written until the checks before them have passed.
  BoundOp(OpDesc op, Resolver resolve, bool lasting);

  // On CUDA a bad id may surface only in a later Step::ThrowIfFaulted. An optimizer may leave its
  // work in `later`.
  void Run(Step& step, LaterUpdates* later = nullptr);
  // Runs the op and calls `then`, which a profile counts as the op's time.
  void Run(Step& step, FunctionRef<void()> then);
  // Fails as Run would for bad input, but computes nothing.
  void Check(Step& step);

  // The values of the inputs that its schema marks as `finite`, for Step::Screen.
  void AppendFiniteInputs(Place place, std::vector<Tensor>& values) const;
  // Fails if Run would apply a rate or a gradient that is not finite. Slow.
  void CheckFinite(Step& step);
  // The inputs that it turns into tables, if it finds a plain SelectedRows there.
  std::vector<Variable*> ChangedInputs() const { return InputsThat(&InputRules::changed); }
  std::vector<Variable*> InputsThat(bool InputRules::*have) const;

  const OpSchema& schema() const { return frame_.schema; }
  bool HasRunTimeSizes() const { return frame_.HasRunTimeSizes(); }
  std::vector<std::string> Writes() const { return frame_.schema.Writes(frame_.op); }

 private:
  void WithKernel(Step& step, FunctionRef<void(const OpKernel&, KernelContext&)> use,
                  LaterUpdates* later = nullptr);
  void RunUntimed(Step& step, LaterUpdates* later);
  void ReadInputs(Step& step);
  void Infer();
  void WriteOutputs();
  void DropHeldValues();

  OpFrame frame_;
  bool lasting_;
  bool infers_from_shapes_;   // For plain tensors, so that inputs like the last need no inference.
  bool is_inferred_ = false;  // For the inputs' present types and shapes.
};

// Fails if one of the ops would apply a rate or a gradient that is not finite. Waits on CUDA.
void RequireFiniteUpdates(const std::vector<BoundOp*>& ops, Step& step);

// The same around `apply`, without a wait of its own. Unless all is finite, `apply` is made to do
// nothing: it must only run updates that respect the step's gate, and then call ThrowIfFaulted or
// Finish. It is called a second time if a number proves to be huge but finite.
void ApplyIfFinite(const std::vector<BoundOp*>& ops, Step& step, FunctionRef<void()> apply);

// Runs an op by itself, as tests of an op do. Outputs that the scope lacks are created in it.
void RunOp(const OpDesc& op, const Scope& scope, Place place);

}  // namespace sparsefluid
