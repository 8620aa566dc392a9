// A step's updates of dense parameters, held back so that one kernel can make them all.
#pragma once

#include <tuple>
#include <vector>

#include "paddle/kernels/backend.h"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid {

class DenseUpdates {
 public:
  // The memory that these point to must last, and stay unread, until Apply.
  template <class T>
  void Add(const kernels::DenseUpdate<T>& update) {
    std::get<Lists<T>>(lists_).updates.push_back(update);
  }
  template <class T>
  void Add(const kernels::AdvancePower<T>& power) {
    std::get<Lists<T>>(lists_).powers.push_back(power);
  }

  bool empty() const { return std::get<0>(lists_).empty() && std::get<1>(lists_).empty(); }

  void Apply(const kernels::Backend& backend) const {
    std::get<Lists<float>>(lists_).Apply(backend);
    std::get<Lists<double>>(lists_).Apply(backend);
  }

 private:
  template <class T>
  struct Lists {
    std::vector<kernels::DenseUpdate<T>> updates;
    std::vector<kernels::AdvancePower<T>> powers;

    bool empty() const { return updates.empty() && powers.empty(); }
    void Apply(const kernels::Backend& backend) const {
      if (!empty()) backend.of<T>().dense->Update(SpanOf(updates), SpanOf(powers));
    }
  };

  std::tuple<Lists<float>, Lists<double>> lists_;
};

}  // namespace sparsefluid
