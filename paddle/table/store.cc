#include "paddle/table/store.h"

#include <utility>

#include "paddle/kernels/backend.h"

namespace sparsefluid {

template <class T>
void PinnedUpdate::Apply(kernels::SparseParts<T> gradient, const kernels::UpdateRule<T>& rule,
                         kernels::Decay<T> decay, const kernels::FaultCell* gate) const {
  T* const weights = AsTyped<T>(memory_.rows).data;
  decay.weights = weights;
  kernels::UpdateTarget<T> target{weights,        {},   memory_.rows.rows, memory_.width, gate,
                                  memory_.halves, decay};
  for (T** next = target.states; const RawRows state : memory_.states)
    *next++ = AsTyped<T>(state).data;
  std::vector<kernels::SparseRows<T>> by_position;
  if (memory_.positions.defined()) {
    const int64_t* next = memory_.positions.data<int64_t>();
    for (const kernels::SparseRows<T>& part : gradient) {
      by_position.emplace_back(part).ids.data = std::exchange(next, next + part.ids.size);
    }
    gradient = SpanOf(by_position);
  }
  kernels::BackendFor(memory_.place).of<T>().merge->UpdateRows(gradient, rule, target);
}

template void PinnedUpdate::Apply(kernels::SparseParts<float>, const kernels::UpdateRule<float>&,
                                  kernels::Decay<float>, const kernels::FaultCell*) const;
template void PinnedUpdate::Apply(kernels::SparseParts<double>, const kernels::UpdateRule<double>&,
                                  kernels::Decay<double>, const kernels::FaultCell*) const;

void FailAsReadOnly() {
  Fail("a compact model's table can only be looked up or searched, and not changed, saved or ",
       "listed; for those, load the model that it was made from");
}

}  // namespace sparsefluid
