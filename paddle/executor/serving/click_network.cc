#include "paddle/executor/serving/click_network.h"

#include <algorithm>
#include <cmath>

#include "paddle/kernels/backend.h"

namespace sparsefluid::serving {

ClickNetwork::ClickNetwork(const compact::Version& version, const data::NetworkSpec& spec,
                           int64_t fields, int64_t width)
    : targets_(spec.targets),
      fields_(fields),
      width_(width),
      biases_(WeightsOf(version, "bias", {heads()}).ToVector<float>()) {
  const bool is_sole = spec.members.size() == 1;
  int64_t begin = 0;
  for (const auto& [model, its_width] : spec.members) {
    Require(0 <= its_width && its_width < width, "a member's width does not fit the table");
    const int64_t block = is_sole ? width / heads() : 1 + its_width;
    const std::string prefix = is_sole ? "" : Str("member.", members_.size(), ".");
    members_.push_back(MemberOf(version, prefix, model, begin, block));
    begin += block * heads();
  }
  Require(begin == width, "the table's width does not fit the recipe");
}

ClickNetwork::Member ClickNetwork::MemberOf(const compact::Version& version,
                                            const std::string& prefix, const std::string& model,
                                            int64_t begin, int64_t block) const {
  Member member{begin, block, model == "fm" || model == "deepfm"};
  if (heads() > 1) member.mix.emplace(version, prefix + "mix", heads(), heads());
  if (model == "lr" || model == "fm") return member;
  Require(model == "deepfm" || model == "dcn", "the model \"", model,
          "\" needs a newer sparsefluid");
  const int64_t flat = fields_ * block * heads();
  int64_t inputs = flat;
  for (int i = 0; i == 0 || HasWeights(version, Str(prefix, "deep.", i, ".w")); ++i) {
    inputs = member.deep.emplace_back(version, Str(prefix, "deep.", i), inputs).outputs();
  }
  member.deep.emplace_back(version, prefix + "deep.out", inputs, heads());
  if (model != "dcn") return member;
  for (int i = 0; HasWeights(version, Str(prefix, "cross.", i, ".down.w")); ++i) {
    inputs = member.cross.emplace_back(version, Str(prefix, "cross.", i, ".down"), flat).outputs();
    member.cross.emplace_back(version, Str(prefix, "cross.", i, ".up"), inputs, flat);
  }
  member.cross.emplace_back(version, prefix + "cross.out", flat, heads());
  return member;
}

bool ClickNetwork::HasTasksOf(const ClickNetwork& other) const {
  constexpr auto kTask = &data::NetworkSpec::Target::is_classification;
  return std::ranges::equal(targets_, other.targets_, {}, kTask, kTask);
}

void ClickNetwork::Add(Matrix<const float> terms, Scratch& scratch) const {
  float* output = scratch.outputs.data();
  for (int64_t i = 0; i < terms.rows; ++i) {
    for (int64_t head = 0; head < heads(); ++head) *output++ += terms.row(i)[head];
  }
}

void ClickNetwork::AddFactorized(const Member& member, Matrix<const float> samples,
                                 Scratch& scratch) const {
  scratch.terms.resize(samples.rows * heads());
  const Matrix<float> terms{scratch.terms.data(), samples.rows, heads()};
  for (int64_t i = 0; i < samples.rows; ++i) {
    const float* const sums = &scratch.sums[i * 2 * width_];
    const float* const squares = sums + width_;
    const float* const within_bags = samples.row(i) + fields_ * width_;
    for (int64_t head = 0, first = member.begin; head < heads(); ++head, first += member.block) {
      // The sum over all pairs is half of: the square of the sum, less the sum of the squares.
      float pairs = 0;
      for (int64_t j = first + 1; member.has_pairs && j < first + member.block; ++j) {
        pairs += sums[j] * sums[j] - (squares[j] + within_bags[j]);
      }
      terms.row(i)[head] = sums[first] + pairs / 2;
    }
  }
  Add(terms, scratch);
  if (member.mix) Add(member.mix->Apply(terms, scratch.layers[0]), scratch);
}

Matrix<const float> ClickNetwork::FlatFor(const Member& member, Matrix<const float> samples,
                                          Scratch& scratch) const {
  const int64_t own = member.block * heads();
  if (own == width_) return samples;
  scratch.flat.resize(std::max<size_t>(scratch.flat.size(), samples.rows * fields_ * own));
  float* next = scratch.flat.data();
  for (int64_t i = 0; i < samples.rows; ++i) {
    for (int64_t field = 0; field < fields_; ++field) {
      next = std::copy_n(samples.row(i) + field * width_ + member.begin, own, next);
    }
  }
  return {scratch.flat.data(), samples.rows, fields_ * own};
}

void ClickNetwork::AddDeep(const Member& member, Matrix<const float> flat, Scratch& scratch) const {
  Matrix<const float> x = flat;
  for (size_t i = 0; i < member.deep.size(); ++i) {
    const Matrix<float> next = member.deep[i].Apply(x, scratch.layers[i % 2]);
    if (i + 1 < member.deep.size()) {
      for (float& number : next.flat()) number = std::max(number, 0.F);
    }
    x = next;
  }
  Add(x, scratch);
}

void ClickNetwork::AddCross(const Member& member, Matrix<const float> flat,
                            Scratch& scratch) const {
  Matrix<const float> x = flat;
  for (size_t i = 0; i + 1 < member.cross.size(); i += 2) {
    const DenseLayer& up = member.cross[i + 1];
    const Matrix<float> next =
        up.Apply(member.cross[i].Apply(x, scratch.layers[2]), scratch.layers[i / 2 % 2]);
    for (int64_t row = 0; row < x.rows; ++row) {
      for (int64_t j = 0; j < up.outputs(); ++j) {
        next.row(row)[j] = flat.row(row)[j] * next.row(row)[j] + x.row(row)[j];
      }
    }
    x = next;
  }
  Add(member.cross.back().Apply(x, scratch.layers[2]), scratch);
}

void ClickNetwork::Score(Matrix<const float> samples, double* scores, Scratch& scratch) const {
  const kernels::ScoringKernels& kernels = *kernels::BackendFor(CPUPlace()).scoring;
  scratch.outputs.assign(samples.rows * heads(), 0);
  scratch.sums.assign(samples.rows * 2 * width_, 0);
  for (int64_t i = 0; i < samples.rows; ++i) {
    float* const sums = &scratch.sums[i * 2 * width_];
    kernels.AddUp({samples.row(i), fields_, width_}, sums, sums + width_);
  }
  for (const Member& member : members_) {
    AddFactorized(member, samples, scratch);
    if (member.deep.empty()) continue;
    const Matrix<const float> flat = FlatFor(member, samples, scratch);
    AddDeep(member, flat, scratch);
    if (!member.cross.empty()) AddCross(member, flat, scratch);
  }
  const float share = 1 / static_cast<float>(members_.size());
  for (int64_t at = 0; at < samples.rows * heads();) {
    for (int64_t head = 0; head < heads(); ++head, ++at) {
      const auto [is_classification, mean, deviation] = targets_[head];
      const double output = scratch.outputs[at] * share + biases_[head];
      scores[at] = is_classification ? 1 / (1 + std::exp(-output)) : output * deviation + mean;
    }
  }
}

}  // namespace sparsefluid::serving
