// Inputs on which sweep_test.cc runs the ops. They need no expected values.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "paddle/base/random.h"
#include "paddle/framework/program/op_desc.h"

namespace sparsefluid::samples {

struct Sample {
  std::string op;
  // Repeat a slot for a list. A required input that is left out is Floats({3, 4}), or what its
  // schema asks for in its place: Ids({2, 0, 2}), Rows({2, 0, 2}), or a list of two.
  std::vector<std::pair<std::string, Variable>> inputs;
  AttributeMap attrs;
  std::vector<std::string> outputs;         // By default, each slot once.
  std::vector<std::string> differentiated;  // By default, the outputs that pass a gradient back.
};

// An op that has none here is swept on Sample{op}.
std::vector<Sample> OpSamples();

// Random numbers from 0.1 to 1 that float32 holds exactly. `lengths` are those of its sequences.
inline LoDTensor Positive(const Dims& dims, const LoD::Levels& lengths = {}) {
  static int64_t calls = 0;
  const RandomStream stream(0, calls++);
  std::vector<double> numbers(dims.numel());
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = static_cast<float>(0.1 + 0.9 * stream.Unit(i));
  return {Tensor::FromVector(numbers, dims), LoD::FromLengths(lengths)};
}

// The same with either sign.
inline LoDTensor Floats(const Dims& dims, const LoD::Levels& lengths = {}) {
  LoDTensor values = Positive(dims, lengths);
  for (uint64_t i = 0; double& number : values.span<double>()) number *= Mix(++i) % 2 ? 1 : -1;
  return values;
}

inline LoDTensor Ints(const std::vector<int64_t>& values, const Dims& dims) {
  return Tensor::FromVector(values, dims);
}

inline LoDTensor Bools(const Dims& dims) {
  const Tensor bools(CPUPlace(), DType::kBool, dims);
  for (uint64_t i = dims.numel(); bool& value : bools.span<bool>()) value = Mix(++i) % 2 != 0;
  return bools;
}

// One column.
inline LoDTensor Ids(const std::vector<int64_t>& ids, const LoD::Levels& lengths = {}) {
  return {Ints(ids, {std::ssize(ids), 1}), LoD::FromLengths(lengths)};
}

inline SelectedRows Rows(const std::vector<int64_t>& ids, int64_t height = 3) {
  return {Tensor::FromVector(ids), Floats({std::ssize(ids), 4}), height};
}

}  // namespace sparsefluid::samples
