// A tensor whose rows may be grouped into sequences.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "paddle/tensor/tensor.h"

namespace sparsefluid {

// Levels of detail: lists of offsets, the outermost first. Lengths [[2, 3]] are offsets
// [[0, 2, 5]]. Immutable, cheap to copy, and always well formed.
class LoD {
 public:
  using Levels = std::vector<std::vector<int64_t>>;

  LoD() = default;
  explicit LoD(Levels offsets);
  // For one level that is well formed, and that outlives the LoD's use. It allocates nothing.
  static LoD Borrow(const Levels& offsets);
  static LoD FromLengths(const Levels& lengths);

  int depth() const { return depth_; }
  Levels offsets() const;
  Levels lengths() const;

  // These four need a depth of at least one, and speak of the innermost level.
  int64_t sequence_count() const { return std::ssize(innermost()) - 1; }
  int64_t row_count() const { return innermost().back(); }
  int64_t longest_sequence() const { return longest_; }
  LoD WithoutInnermost() const;

  // Also keeps a copy of the offsets on `place`, where `placed_innermost` then points.
  void MoveTo(Place place);
  bool IsOn(Place place) const;
  Span<const int64_t> placed_innermost() const;
  // MoveTo in two steps, between which the caller may move some of the tensors itself.
  std::vector<Tensor> LevelsOnHost() const;
  LoD WithCopies(std::vector<Tensor> levels, Place place) const;

 private:
  const std::vector<int64_t>& innermost() const { return (*levels_)[depth_ - 1]; }

  std::shared_ptr<const Levels> levels_;
  std::shared_ptr<const std::vector<Tensor>> on_device_;
  int depth_ = 0;
  int64_t longest_ = 0;
};

class LoDTensor : public Tensor {
 public:
  LoDTensor() = default;
  LoDTensor(Tensor values, LoD lod = {}) : Tensor(std::move(values)), lod_(std::move(lod)) {}

  // The values and the LoD may be set in either order; they must fit when the tensor is read.
  const LoD& lod() const { return lod_; }
  void set_lod(LoD lod) { lod_ = std::move(lod); }
  void set_values(Tensor values) { Tensor::operator=(std::move(values)); }
  bool lod_fits() const { return lod_.depth() == 0 || lod_.row_count() == dims()[0]; }

  bool IsOn(Place place) const { return Tensor::IsOn(place) && lod_.IsOn(place); }
  void MoveTo(Place place) {
    Tensor::MoveTo(place);
    if (lod_.depth() > 0) lod_.MoveTo(place);
  }

 private:
  LoD lod_;
};

}  // namespace sparsefluid
