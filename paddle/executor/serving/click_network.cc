#include "paddle/executor/serving/click_network.h"

#include <algorithm>
#include <cmath>

#include "paddle/executor/compact_model.h"
#include "paddle/kernels/backend.h"

namespace sparsefluid::serving {
namespace {

const kernels::ScoringKernels& Kernels() { return *kernels::BackendFor(CPUPlace()).scoring; }

bool Has(const compact::Version& version, const std::string& name) {
  return version.files()[0]->parts.contains(PartOfVariable("weights." + name));
}

Tensor Weights(const compact::Version& version, const std::string& name, const Dims& dims) {
  Tensor found = DenseVariable(version, "weights." + name);
  Require(found.dtype() == DType::kFloat32 && dims.Fits(found.dims()) && found.numel() > 0,
          version.files()[0]->file.title(), " does not fit its recipe: weights.", name, " holds ",
          found.dtype(), found.dims());
  return found;
}

}  // namespace

ClickNetwork::ClickNetwork(const compact::Version& version, data::Target target, int64_t fields,
                           int64_t width)
    : target_(std::move(target)),
      fields_(fields),
      width_(width),
      has_pairs_(target_.model == "fm" || target_.model == "deepfm"),
      bias_(*Weights(version, "bias", {1}).data<float>()) {
  if (target_.model == "lr" || target_.model == "fm") return;
  Require(target_.model == "deepfm" || target_.model == "dcn", "the model \"", target_.model,
          "\" needs a newer sparsefluid");
  const int64_t flat = fields * width;
  for (int i = 0; i == 0 || Has(version, Str("deep.", i, ".w")); ++i) {
    deep_.push_back(LayerOf(version, Str("deep.", i), i == 0 ? flat : deep_.back().outputs));
  }
  deep_.push_back(LayerOf(version, "deep.out", deep_.back().outputs));
  if (target_.model != "dcn") return;
  for (int i = 0; Has(version, Str("cross.", i, ".down.w")); ++i) {
    cross_.push_back(LayerOf(version, Str("cross.", i, ".down"), flat));
    cross_.push_back(LayerOf(version, Str("cross.", i, ".up"), cross_.back().outputs));
    Require(cross_.back().outputs == flat, "a cross layer does not fit the recipe");
  }
  cross_.push_back(LayerOf(version, "cross.out", flat));
}

ClickNetwork::Layer ClickNetwork::LayerOf(const compact::Version& version, const std::string& name,
                                          int64_t inputs) {
  const Tensor weights = Weights(version, name + ".w", {inputs, kUnknown});
  const int64_t outputs = weights.dims()[1];
  const int64_t padded = RoundUp(outputs, kernels::ScoringKernels::kColumnStep);
  Layer layer{inputs, outputs, padded, std::vector<float>(inputs * padded)};
  for (int64_t i = 0; i < inputs; ++i) {
    std::copy_n(weights.data<float>() + i * outputs, outputs, &layer.weights[i * padded]);
  }
  if (Has(version, name + ".b"))
    layer.biases = Weights(version, name + ".b", {outputs}).ToVector<float>();
  return layer;
}

Matrix<float> ClickNetwork::Layer::Apply(Matrix<const float> in, std::vector<float>& out) const {
  out.resize(std::max<size_t>(out.size(), in.rows * padded));
  const Matrix<float> result{out.data(), in.rows, padded};
  Kernels().Multiply(in, {weights.data(), inputs, padded}, result.data);
  for (int64_t i = 0; i < in.rows; ++i) {
    std::transform(biases.begin(), biases.end(), result.row(i), result.row(i), std::plus());
  }
  return result;
}

void ClickNetwork::AddDeep(Matrix<const float> samples, Scratch& scratch) const {
  Matrix<const float> x = samples;
  for (size_t i = 0; i < deep_.size(); ++i) {
    const Matrix<float> next = deep_[i].Apply(x, scratch.layers[i % 2]);
    if (i + 1 < deep_.size()) {
      for (float& number : next.flat()) number = std::max(number, 0.F);
    }
    x = next;
  }
  for (int64_t i = 0; i < x.rows; ++i) scratch.outputs[i] += *x.row(i);
}

void ClickNetwork::AddCross(Matrix<const float> samples, Scratch& scratch) const {
  Matrix<const float> x = samples;
  for (size_t i = 0; i + 1 < cross_.size(); i += 2) {
    const Matrix<float> next =
        cross_[i + 1].Apply(cross_[i].Apply(x, scratch.layers[2]), scratch.layers[i / 2 % 2]);
    for (int64_t row = 0; row < x.rows; ++row) {
      for (int64_t j = 0; j < fields_ * width_; ++j) {
        next.row(row)[j] = samples.row(row)[j] * next.row(row)[j] + x.row(row)[j];
      }
    }
    x = next;
  }
  x = cross_.back().Apply(x, scratch.layers[2]);
  for (int64_t i = 0; i < x.rows; ++i) scratch.outputs[i] += *x.row(i);
}

void ClickNetwork::Score(Matrix<const float> samples, double* scores, Scratch& scratch) const {
  const kernels::ScoringKernels& kernels = Kernels();
  scratch.outputs.resize(samples.rows);
  for (int64_t i = 0; i < samples.rows; ++i) {
    scratch.sums.assign(2 * width_, 0);
    float* const sums = scratch.sums.data();
    float* const squares = sums + width_;
    const float* const within_bags = samples.row(i) + fields_ * width_;
    kernels.AddUp({samples.row(i), fields_, width_}, sums, squares);
    // The sum over all pairs is half of: the square of the sum, less the sum of the squares.
    float pairs = 0;
    for (int64_t j = 1; has_pairs_ && j < width_; ++j) {
      pairs += sums[j] * sums[j] - (squares[j] + within_bags[j]);
    }
    scratch.outputs[i] = sums[0] + pairs / 2;
  }
  if (!deep_.empty()) AddDeep(samples, scratch);
  if (!cross_.empty()) AddCross(samples, scratch);
  for (int64_t i = 0; i < samples.rows; ++i) {
    const double output = scratch.outputs[i] + bias_;
    scores[i] = target_.is_classification ? 1 / (1 + std::exp(-output))
                                          : output * target_.deviation + target_.mean;
  }
}

}  // namespace sparsefluid::serving
