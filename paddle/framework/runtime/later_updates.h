// A step's updates, held back so that one call can make those of all tables, and one kernel those
// of all dense parameters.
#pragma once

#include <tuple>
#include <vector>

#include "paddle/framework/program/op_desc.h"
#include "paddle/kernels/backend.h"
#include "paddle/kernels/dense_kernels.h"
#include "paddle/table/many/together.h"

namespace sparsefluid {

// An update of some rows of a table, with all that it needs.
template <class T>
struct SparseUpdate {
  TableUpdate<T> update;
  std::vector<kernels::RowCopy<T>> scalings;  // These make its gradient's values, and come first.
  std::vector<Tensor> held;
  const OpDesc* op;  // For errors.
};

class LaterUpdates {
 public:
  // The memory that these point to must last, and stay unread, until they are applied.
  template <class T>
  void Add(SparseUpdate<T> sparse) {
    std::get<Lists<T>>(lists_).sparse.push_back(std::move(sparse));
  }
  template <class T>
  void Add(const kernels::DenseUpdate<T>& update) {
    std::get<Lists<T>>(lists_).dense.push_back(update);
  }
  template <class T>
  void Add(const kernels::AdvancePower<T>& power) {
    std::get<Lists<T>>(lists_).powers.push_back(power);
  }

  // Makes the sparse updates, then the dense ones, and then advances the powers. Call it once.
  void Apply(Place place);

 private:
  template <class T>
  struct Lists {
    std::vector<SparseUpdate<T>> sparse;
    std::vector<kernels::DenseUpdate<T>> dense;
    std::vector<kernels::AdvancePower<T>> powers;

    void ApplySparse(Place place);
    void ApplyDense(Place place) const;
  };

  std::tuple<Lists<float>, Lists<double>> lists_;
};

}  // namespace sparsefluid
