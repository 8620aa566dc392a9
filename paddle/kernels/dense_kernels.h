// The traversals of dense tensors. Each takes its arithmetic as a formula that all devices share.
#pragma once

#include <optional>

#include "paddle/base/product.h"
#include "paddle/base/views.h"
#include "paddle/kernels/math/cell_tasks.h"
#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/numbers/axis_tasks.h"
#include "paddle/kernels/math/numbers/broadcast.h"
#include "paddle/kernels/math/numbers/chain.h"
#include "paddle/kernels/math/row_tasks.h"
#include "paddle/kernels/math/update_rules.h"

namespace sparsefluid::kernels {

using sparsefluid::Factor;

// What is done to a product while it is still in the cache.
template <class T>
struct Epilogue {
  const T* bias = nullptr;  // Added to every row.
  std::optional<FusedActivation> activation;
};

// An update of every weight of `target`.
template <class T>
struct DenseUpdate {
  const T* gradient;
  UpdateRule<T> rule;
  UpdateTarget<T> target;
};

template <class T>
struct Recurrence;

// The traversals that int64 has as well as floats.
template <class T>
class NumberKernels {
 public:
  virtual ~NumberKernels() = default;

  virtual void Map(const typename Formulas<T>::Unary& formula, Span<const T> x, T* out) const = 0;

  // `out` may be an operand that is not broadcast.
  virtual void Zip(const typename Formulas<T>::Binary& formula, const Broadcast& layout, const T* x,
                   const T* y, T* out) const = 0;

  // Folds the middle axis away, in an order that depends only on the shape. No size may be zero.
  virtual void Reduce(const typename Formulas<T>::Fold& fold, AroundAxis shape, const T* x,
                      T* out) const = 0;

  // Runs the task on each of its segments.
  virtual void ForEachSegment(const AxisTask<T>& task) const = 0;
};

template <class T>
class DenseKernels : public NumberKernels<T> {
 public:
  // Applies the formula's `Gradient` to each of `at` and its gradient.
  virtual void MapGradient(const UnaryFormula& formula, Span<const T> at, const T* grads,
                           T* out) const = 0;

  // Gives the results of making those calls in turn. The list is on the host.
  virtual void RunChain(Span<const ChainLink> links) const = 0;

  // The products, and then the epilogue. The result may not be empty.
  virtual void Multiply(const Products<T>& products, const Epilogue<T>& then) const = 0;

  // Runs task(i) for i in [0, rows), each of which touches about `width` numbers.
  virtual void ForEachRow(const RowTask<T>& task, int64_t rows, int64_t width) const = 0;

  // Runs the task on every cell of [rows, width], each of which reads about `depth` numbers.
  virtual void ForEachCell(const CellTask<T>& task, int64_t rows, int64_t width,
                           int64_t depth) const = 0;

  // Runs all the time steps of a recurrent layer, if the device has a quicker way than the calls
  // above for each step. Returns whether it did.
  virtual bool TryWhole(const Recurrence<T>& /*recurrence*/) const { return false; }

  // Reports, with no position, if any number is a NaN or is beyond ±`limit`. The list of lists is
  // on the host.
  virtual void CheckMagnitudes(Span<const Span<const T>> lists, T limit, FaultSink sink) const = 0;

  // Makes the updates, which may share no weight or state, and then advances the powers. Both lists
  // are on the host.
  virtual void Update(Span<const DenseUpdate<T>> updates,
                      Span<const AdvancePower<T>> powers) const = 0;
};

}  // namespace sparsefluid::kernels
