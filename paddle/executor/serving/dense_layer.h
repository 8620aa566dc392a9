// A served model's dense weights, and a layer that multiplies a few rows by them.
#pragma once

#include <string>
#include <vector>

#include "paddle/io/compact/version.h"
#include "paddle/tensor/tensor.h"

namespace sparsefluid::serving {

// Names are without their start, "weights.".
bool HasWeights(const compact::Version& version, const std::string& name);
// Throws unless they are float32 of those dimensions.
Tensor WeightsOf(const compact::Version& version, const std::string& name, const Dims& dims);

// Any number of threads may share one.
class DenseLayer {
 public:
  // From NAME.w, and NAME.b if there is one. `outputs` may be kUnknown.
  DenseLayer(const compact::Version& version, const std::string& name, int64_t inputs,
             int64_t outputs = kUnknown);

  int64_t outputs() const { return outputs_; }
  // Takes the start of each row. The result is in `out`, with zeros after each row's outputs.
  Matrix<float> Apply(Matrix<const float> in, std::vector<float>& out) const;

 private:
  int64_t inputs_, outputs_, padded_;
  std::vector<float> weights_, biases_;
};

}  // namespace sparsefluid::serving
