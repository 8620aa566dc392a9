// The trainer's four models, from their fields' rows to their scores. It computes what the saved
// program does, to rounding, but with no tensors: it allocates nothing once its scratch has grown.
#pragma once

#include <array>
#include <vector>

#include "paddle/data/target.h"
#include "paddle/io/compact/version.h"

namespace sparsefluid::serving {

// Any number of threads may share one.
class ClickNetwork {
 public:
  struct Scratch {
    std::vector<float> sums, outputs;
    std::array<std::vector<float>, 3> layers;
  };

  // Throws if the version's weights do not fit that many fields of that width.
  ClickNetwork(const compact::Version& version, data::Target target, int64_t fields, int64_t width);

  bool is_classification() const { return target_.is_classification; }

  // A sample has the rows of all its fields, and then what its bags' own ids add to their squares.
  void Score(Matrix<const float> samples, double* scores, Scratch& scratch) const;

 private:
  // Its columns are padded with zeros, as the kernel needs.
  struct Layer {
    int64_t inputs, outputs, padded;
    std::vector<float> weights, biases;

    Matrix<float> Apply(Matrix<const float> in, std::vector<float>& out) const;
  };

  static Layer LayerOf(const compact::Version& version, const std::string& name, int64_t inputs);
  void AddDeep(Matrix<const float> samples, Scratch& scratch) const;
  void AddCross(Matrix<const float> samples, Scratch& scratch) const;

  data::Target target_;
  int64_t fields_, width_;
  bool has_pairs_;
  float bias_;
  std::vector<Layer> deep_, cross_;  // The last of each gives one number.
};

}  // namespace sparsefluid::serving
