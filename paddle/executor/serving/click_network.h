// The trainer's models, from their fields' rows to their scores. It computes what the saved program
// does, to rounding, but with no tensors: it allocates nothing once its scratch has grown.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "paddle/data/network_spec.h"
#include "paddle/executor/serving/dense_layer.h"

namespace sparsefluid::serving {

// Any number of threads may share one.
class ClickNetwork {
 public:
  struct Scratch {
    std::vector<float> sums, terms, outputs, flat;
    std::array<std::vector<float>, 3> layers;
  };

  // Throws if the version's weights do not fit that many fields of that width.
  ClickNetwork(const compact::Version& version, const data::NetworkSpec& spec, int64_t fields,
               int64_t width);

  int64_t heads() const { return std::ssize(targets_); }
  // Whether their scores mean the same.
  bool HasTasksOf(const ClickNetwork& other) const;

  // A sample has the rows of all its fields, and then what its bags' own ids add to their squares.
  // It gets a score for each head.
  void Score(Matrix<const float> samples, double* scores, Scratch& scratch) const;

 private:
  // Its part of a row starts at `begin`, and has a block for each head: a weight and a vector.
  struct Member {
    int64_t begin, block;
    bool has_pairs;
    std::optional<DenseLayer> mix = {};
    std::vector<DenseLayer> deep = {}, cross = {};  // The last of each has an output for each head.
  };

  Member MemberOf(const compact::Version& version, const std::string& prefix,
                  const std::string& model, int64_t begin, int64_t block) const;
  // Each of these adds to `scratch.outputs`.
  void AddFactorized(const Member& member, Matrix<const float> samples, Scratch& scratch) const;
  void AddDeep(const Member& member, Matrix<const float> flat, Scratch& scratch) const;
  void AddCross(const Member& member, Matrix<const float> flat, Scratch& scratch) const;
  void Add(Matrix<const float> terms, Scratch& scratch) const;
  // Each sample starts with the member's part of each field.
  Matrix<const float> FlatFor(const Member& member, Matrix<const float> samples,
                              Scratch& scratch) const;

  std::vector<data::NetworkSpec::Target> targets_;
  int64_t fields_, width_;
  std::vector<float> biases_;
  std::vector<Member> members_;
};

}  // namespace sparsefluid::serving
