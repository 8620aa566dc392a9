// What a kernel sees of its op: checked inputs on its own place, and inferred outputs to fill.
// An output reaches its variable only once the kernel has returned, so it may also be an input.
#pragma once

#include "paddle/framework/runtime/step.h"
#include "paddle/framework/schema/op_frame.h"

namespace sparsefluid {

class LaterUpdates;

class KernelContext : public OpContext {
 public:
  KernelContext(OpFrame& frame, Step& step, LaterUpdates* later = nullptr)
      : OpContext(frame), step_(step), later_(later) {}

  const OpDesc& op() const { return frame_.op; }
  Place place() const { return step_.place(); }
  Precision precision() const { return step_.precision(); }  // Of matrix products.
  const kernels::RowKernels& row_kernels() const { return *step_.backend().rows; }
  template <class T>
  const auto& kernels() const {
    return step_.backend().of<T>();
  }

  // See Step::Launch. A Replayable op makes all its calls of kernels through it.
  template <class Call>
  void Launch(Call call) const {
    step_.Launch(std::move(call));
  }

  // Unless it is null, TensorMath may leave its elementwise calls there.
  ElementwiseChain* chain() const { return step_.chain(); }

  // A LoDTensor, or the value of a SelectedRows with one row for each of its ids.
  static const Tensor& Values(const Argument& input);
  const Tensor& Values(Key slot) const { return Values(In(slot)); }

  // A tensor of ids of any type, or the rows of a SelectedRows, as int64.
  Tensor Ids(const Argument& input) const;
  Tensor Ids(Key slot) const { return Ids(In(slot)); }

  // Fails the step at the first of `ids`, padding aside, whose entry in `rows` is outside
  // [0, limit). On CUDA the kernel goes on, so it must tolerate such ids.
  void CheckIds(Span<const Argument> sources, Span<const int64_t> ids, kernels::Padding padding,
                const int64_t* rows, IdCheck::Meaning meaning, const Argument& container,
                int64_t limit) const;
  // For a kernel that makes such a check itself. It completes the check's `op`.
  kernels::FaultSink Watch(IdCheck check) const {
    check.op = &op();
    return step_.Watch(check);
  }
  // In-place updates must do nothing once this holds a fault.
  const kernels::FaultCell* gate() const { return step_.gate(); }

  // Gives an output these values, in its inferred shape and with its inferred LoD or rows.
  static void Set(Argument& output, const Tensor& values);
  void Set(Key slot, const Tensor& values) const { Set(Out(slot), values); }
  // Gives a dense output its shape and LoD, but no memory: enough for inputs that are `shape_only`.
  static void SetShapeOnly(Argument& output);
  // For a SelectedRows whose rows depend on the data.
  static void SetRows(Argument& output, const Tensor& rows, const Tensor& values);

  // Sets an output to new, uninitialized memory, and returns that.
  Tensor Allocate(Argument& output) const;
  Tensor Allocate(Key slot) const { return Allocate(Out(slot)); }

  // The dense variable of an output that `updates` an input, with that input's value, to write to.
  Tensor& Updated(Key slot) const;
  // Unless it is null, an update of such a variable from the op's inputs may be left there.
  LaterUpdates* later_updates() const { return later_; }

 private:
  Step& step_;
  LaterUpdates* later_;
};

// The shape of the values of a variable whose rows are known.
Dims ValueDims(const VarMeta& meta);

}  // namespace sparsefluid
