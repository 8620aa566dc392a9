// Checks one op, through an Executor, on every place that it has a kernel for. It needs no test
// framework: a failed check throws Mismatch, and an op that refuses its input throws its own Error.
//
//   OpTester("square").Input("X", x).Output("Out", squares).CheckOutput().CheckGradient();
#pragma once

#include <map>
#include <string>
#include <vector>

#include "paddle/framework/program/op_desc.h"

namespace sparsefluid {

// A failed check. Its message names the op, the place, the variable and the position.
class Mismatch : public Error {
 public:
  using Error::Error;
  ~Mismatch() override;
};

struct OutputCheck {
  // A float may differ by `absolute + relative * |expected|`. Integers must be equal.
  double absolute = 1e-5;
  double relative = 1e-5;
  bool equal_nan = false;     // Whether a NaN passes where one is expected.
  std::vector<Place> places;  // By default, all.
};

// It differentiates the sum of the outputs' numbers, each times a weight of its own. A mean would
// weigh them all alike, and so pass a kernel that reads the wrong row of the upstream gradient.
struct GradientCheck {
  // Slots or variables' names. By default, every input that the op gives a gradient, and every
  // float output that passes one back.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Tensor> weights;  // One for each of those outputs; by default, random.
  // Both follow the dtype if they are 0. The tolerance is relative to the size of the gradient.
  double step = 0;
  double tolerance = 0;
  // An input with more numbers is checked at a sample of them, and along one random direction.
  int64_t most_numbers = 256;
  std::vector<Place> places;  // By default, all.
};

class OpTester {
 public:
  struct Operand {
    std::string slot;
    std::string name;
    Variable value;
  };
  using Operands = std::vector<Operand>;

  explicit OpTester(const std::string& type);

  // Call these once for each variable of a list. A variable is named after its slot, as "X" or in a
  // list "X0", unless `name` is given. A SelectedRows is a growing table if the op searches it.
  OpTester& Input(const std::string& slot, const LoDTensor& value, const std::string& name = "");
  OpTester& Input(const std::string& slot, const SelectedRows& value, const std::string& name = "");
  // An empty `expected` only asks for the output, which a required one does not need.
  OpTester& Output(const std::string& slot, const LoDTensor& expected = {},
                   const std::string& name = "");
  OpTester& Output(const std::string& slot, const SelectedRows& expected,
                   const std::string& name = "");
  OpTester& Attr(const std::string& name, Attribute value);

  // Checks the outputs' values, shapes, and LoD or rows and height; those with no expected value,
  // against the CPU's. They must also fit the shapes that were inferred before the run, and a
  // second run must give the same bits. No run may write to an input.
  const OpTester& CheckOutput(const OutputCheck& check = {}) const;
  // Checks the gradients against central differences of the op on the CPU, in float64 if the op has
  // such a kernel. Keep the inputs away from kinks and ties.
  const OpTester& CheckGradient(const GradientCheck& check = {}) const;

  // Returns the CPU, and each GPU if the op has a CUDA kernel.
  std::vector<Place> Places() const;
  // Returns the outputs, on the host.
  Operands Run(Place place) const;
  // Returns the gradients by their inputs' names: dense, in float64, and shaped like their values.
  std::map<std::string, Tensor> Gradients(Place place, const GradientCheck& check = {}) const;

 private:
  OpDesc op_;  // Without its slots.
  Operands inputs_;
  Operands outputs_;
};

}  // namespace sparsefluid
