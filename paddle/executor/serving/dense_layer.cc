#include "paddle/executor/serving/dense_layer.h"

#include <algorithm>

#include "paddle/executor/compact_model.h"
#include "paddle/kernels/backend.h"

namespace sparsefluid::serving {

bool HasWeights(const compact::Version& version, const std::string& name) {
  return version.files()[0]->parts.contains(PartOfVariable("weights." + name));
}

Tensor WeightsOf(const compact::Version& version, const std::string& name, const Dims& dims) {
  Tensor found = DenseVariable(version, "weights." + name);
  Require(found.dtype() == DType::kFloat32 && dims.Fits(found.dims()) && found.numel() > 0,
          version.files()[0]->file.title(), " does not fit its recipe: weights.", name, " holds ",
          found.dtype(), found.dims());
  return found;
}

DenseLayer::DenseLayer(const compact::Version& version, const std::string& name, int64_t inputs,
                       int64_t outputs)
    : inputs_(inputs) {
  const Tensor weights = WeightsOf(version, name + ".w", {inputs, outputs});
  outputs_ = weights.dims()[1];
  padded_ = RoundUp(outputs_, kernels::ScoringKernels::kColumnStep);
  weights_.resize(inputs * padded_);
  for (int64_t i = 0; i < inputs; ++i) {
    std::copy_n(weights.data<float>() + i * outputs_, outputs_, &weights_[i * padded_]);
  }
  if (HasWeights(version, name + ".b")) {
    biases_ = WeightsOf(version, name + ".b", {outputs_}).ToVector<float>();
  }
}

Matrix<float> DenseLayer::Apply(Matrix<const float> in, std::vector<float>& out) const {
  out.resize(std::max<size_t>(out.size(), in.rows * padded_));
  const Matrix<float> result{out.data(), in.rows, padded_};
  kernels::BackendFor(CPUPlace())
      .scoring->Multiply(in, {weights_.data(), inputs_, padded_}, result.data);
  for (int64_t i = 0; i < in.rows; ++i) {
    std::transform(biases_.begin(), biases_.end(), result.row(i), result.row(i), std::plus());
  }
  return result;
}

}  // namespace sparsefluid::serving
