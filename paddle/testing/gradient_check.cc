// The half of OpTester that checks gradients.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "paddle/base/random.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/backward.h"
#include "paddle/testing/host_values.h"
#include "paddle/testing/op_trial.h"

namespace sparsefluid {
namespace op_testing {
namespace {

using Numbers = std::vector<double>;
using Operands = OpTester::Operands;

// Each has either sign and a size from a half to one, so that none hides an error.
Numbers RandomFactors(size_t count, int64_t seed) {
  const RandomStream stream(seed, 0);
  Numbers factors(count);
  for (size_t i = 0; i < count; ++i) {
    const double unit = stream.Unit(i);
    factors[i] = unit < 0.5 ? unit - 1 : unit;
  }
  return factors;
}

// Returns the variables that `keys` name, or that are in the slots that they name.
std::vector<std::string> Chosen(const Operands& all, const std::vector<std::string>& keys) {
  std::vector<std::string> names;
  for (const std::string& key : keys) {
    const size_t before = names.size();
    for (const auto& [slot, name, value] : all) {
      if (key == slot || key == name) names.push_back(name);
    }
    Require(names.size() > before, "cannot check the gradient of \"", key,
            "\", which is not among ", NamesOf(all));
  }
  return names;
}

bool PassesGradientBack(const OpSchema& schema, const OutputSchema& slot) {
  if (!slot.rules.optional || &slot == schema.outputs.data()) return true;
  const OpSchema* const gradient = OpRegistry::Global().Find(schema.type + "_grad");
  return gradient &&
         std::ranges::count(gradient->inputs, GradName(slot.name), &InputSchema::name) > 0;
}

// The function to differentiate: the sum of some outputs' numbers, each times its weight.
struct WeightedSum {
  WeightedSum(const OpTrial& trial, const GradientCheck& check)
      : outputs(Chosen(trial.outputs, check.outputs)) {
    for (const OutputSchema& slot : trial.schema.outputs) {
      if (!check.outputs.empty() || !PassesGradientBack(trial.schema, slot)) continue;
      for (const auto& [its_slot, name, expected] : trial.outputs) {
        if (its_slot == slot.name && IsFloat(trial.program.Var(name).dtype))
          outputs.push_back(name);
      }
    }
    Require(!outputs.empty(), trial.schema.type, ": has no float output to differentiate");
    Require(check.weights.empty() || check.weights.size() == outputs.size(), "the outputs ",
            outputs, " need one tensor of weights each");
    for (const Variable& result : trial.Run(CPUPlace(), outputs)) {
      const Tensor values = result.ReadValues();
      const Numbers numbers = check.weights.empty() ? RandomFactors(values.numel(), weights.size())
                                                    : NumbersOf(check.weights[weights.size()]);
      weights.push_back(FloatsOf(numbers, values.dims(), values.dtype()));
    }
  }

  // Adds it to the trial's program, and returns its name.
  std::string AppendTo(OpTrial& trial) const {
    const auto append = [&](const char* type, SlotMap inputs, AttributeMap attrs = {}) {
      std::string result = Str("@", type, trial.program.ops().size());
      trial.program.AppendOp({type, std::move(inputs), {{"Out", {result}}}, std::move(attrs)});
      return result;
    };
    std::vector<std::string> terms;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string weight = outputs[i] + "@WEIGHTS";
      trial.program.AddVar({.name = weight,
                            .dtype = weights[i].dtype(),
                            .dims = weights[i].dims(),
                            .stop_gradient = true});
      trial.inputs.push_back({"", weight, LoDTensor(weights[i])});
      std::string term = outputs[i];
      if (trial.program.Var(term).kind == VarKind::kSelectedRows)
        term = append("get_tensor_from_selected_rows", {{"X", {term}}});
      term = append("elementwise_mul", {{"X", {term}}, {"Y", {weight}}});
      term = append("reduce_sum", {{"X", {term}}}, {{"reduce_all", true}});
      terms.push_back(
          append("cast", {{"X", {term}}}, {{"out_dtype", FluidCodeOf(DType::kFloat64)}}));
    }
    return append("sum", {{"X", terms}});
  }

  std::vector<std::string> outputs;
  std::vector<Tensor> weights;
};

// The gradients that the op's own kernels compute.
class Backward {
 public:
  Backward(OpTrial trial, const WeightedSum& sum, const GradientCheck& check)
      : trial_(std::move(trial)), inputs_(Chosen(trial_.inputs, check.inputs)) {
    const std::vector<std::string> all = NamesOf(trial_.inputs);
    BackwardOptions options;
    for (const std::string& name : all) {
      if (!inputs_.empty() && std::ranges::count(inputs_, name) == 0)
        options.constants.insert(name);
    }
    AppendBackward(trial_.program, sum.AppendTo(trial_), options);
    const auto has_none = [&](const std::string& name) {
      return trial_.program.FindVar(GradName(name)) == nullptr;
    };
    if (inputs_.empty()) std::ranges::remove_copy_if(all, std::back_inserter(inputs_), has_none);
    if (inputs_.empty()) trial_.FailOn(CPUPlace(), "no input gets a gradient");
    for (const std::string& name : inputs_) {
      if (has_none(name)) trial_.FailOn(CPUPlace(), name, " gets no gradient");
    }
  }

  std::map<std::string, Tensor> On(Place place) const {
    std::vector<std::string> fetches;
    for (const std::string& name : inputs_) fetches.push_back(GradName(name));
    const std::vector<Variable> results = trial_.Run(place, fetches);
    const std::vector<Variable> again = trial_.Run(place, fetches);
    std::map<std::string, Tensor> gradients;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (const auto fault = DifferenceOf(again[i], results[i], kExactly))
        trial_.FailOn(place, "in a second run, ", fetches[i], " ", *fault, ", as in the first");
      gradients[inputs_[i]] = Densified(place, inputs_[i], results[i]);
    }
    return gradients;
  }

 private:
  Tensor Densified(Place place, const std::string& name, const Variable& gradient) const {
    const Variable& input = std::ranges::find(trial_.inputs, name, &OpTester::Operand::name)->value;
    const Dims dims = input.ReadValues().dims();
    const Tensor values = gradient.ReadValues();
    const Numbers numbers = NumbersOf(values);
    const bool is_dense = gradient.tensor() != nullptr;
    if (is_dense ? values.dims() != dims
                 : !numbers.empty() && !values.dims().Fits(dims.With(0, kUnknown))) {
      trial_.FailOn(place, GradName(name), " has shape ", values.dims(), ", but ", name, " has ",
                    dims);
    }
    if (is_dense) return Tensor::FromVector(numbers, dims);

    Numbers total(dims.numel());
    const int64_t width = dims.row_size();
    for (int64_t from = 0; const int64_t row : RowsOf(place, name, input, gradient)) {
      for (int64_t column = 0; row >= 0 && column < width; ++column) {
        total[row * width + column] += numbers.at(from * width + column);
      }
      ++from;
    }
    return Tensor::FromVector(total, dims);
  }

  // Returns the row of the input's values that each row of a sparse gradient belongs to. That is -1
  // for a key that the op has added to a table.
  std::vector<int64_t> RowsOf(Place place, const std::string& name, const Variable& input,
                              const Variable& gradient) const {
    std::vector<int64_t> rows = gradient.ReadRows().ToVector<int64_t>();
    if (const LoDTensor* const dense = input.tensor()) {
      const int64_t height = dense->dims()[0];
      const auto is_outside = [&](int64_t row) { return row < 0 || row >= height; };
      if (gradient.height() != height || std::ranges::any_of(rows, is_outside))
        trial_.FailOn(place, GradName(name), " must hold rows of a matrix of height ", height);
      return rows;
    }
    const std::vector<int64_t> ids = input.ReadRows().ToVector<int64_t>();
    if (!trial_.program.Var(name).persistable) {
      if (rows != ids || gradient.height() != input.height())
        trial_.FailOn(place, GradName(name), " must have the ids and the height of ", name);
      std::iota(rows.begin(), rows.end(), 0);
      return rows;
    }
    std::map<int64_t, int64_t> row_of;
    for (const int64_t key : ids) row_of.emplace(key, row_of.size());
    for (int64_t& row : rows) row = row_of.contains(row) ? row_of[row] : -1;
    return rows;
  }

  OpTrial trial_;
  std::vector<std::string> inputs_;
};

// Returns the trial in float64, in which differences lose far fewer digits, if the op allows that.
OpTrial Widened(const OpDesc& op, const Operands& inputs, const Operands& outputs) try {
  Operands wide = inputs;
  for (auto& [slot, name, value] : wide) {
    const Tensor values = value.ReadValues();
    if (values.defined() && IsFloat(values.dtype()))
      value.SetValues(Tensor::FromVector(NumbersOf(values), values.dims()));
  }
  return {op, wide, outputs};
} catch (const Error&) {
  return {op, inputs, outputs};
}

// The derivative along one direction, by central differences.
struct Slope {
  std::vector<std::pair<int64_t, double>> direction;  // Offsets into the input, and their shares.
  double value = 0;
  double rounding = 0;  // Bounds the error in `value` that rounding the outputs has caused.
};

class Differences {
 public:
  Differences(OpTrial trial, const WeightedSum& sum, const GradientCheck& check)
      : trial_(std::move(trial)), sum_(sum), check_(check) {
    for (const Tensor& weights : sum.weights) weights_.push_back(NumbersOf(weights));
  }

  bool AreInFloat64(const std::string& input) const {
    const auto is_wide = [&](const std::string& name) {
      return trial_.program.Var(name).dtype == DType::kFloat64;
    };
    return is_wide(input) && std::ranges::all_of(sum_.outputs, is_wide);
  }

  // Single numbers come first, since they say where an error is.
  const std::vector<Slope>& Of(const std::string& input, int64_t size) {
    const auto [entry, is_new] = slopes_.try_emplace(input);
    std::vector<Slope>& slopes = entry->second;
    if (!is_new) return slopes;
    const int64_t count = std::clamp<int64_t>(check_.most_numbers, 0, size);
    const RandomStream stream(0, 1);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = i * size / count;
      const int64_t choices = (i + 1) * size / count - first;
      slopes.push_back({{{first + stream.Bits(i) % choices, 1.0}}});
    }
    if (count < size) {
      Slope& across = slopes.emplace_back();
      for (const double share : RandomFactors(size, -1)) {
        across.direction.emplace_back(across.direction.size(), share);
      }
    }
    for (Slope& slope : slopes) Measure(input, slope);
    return slopes;
  }

 private:
  void Measure(const std::string& input, Slope& slope) {
    const bool is_wide = AreInFloat64(input);
    const double step = check_.step > 0 ? check_.step : is_wide ? 1e-6 : 5e-3;
    const std::vector<Variable> above = RunMoved(input, slope, step);
    const std::vector<Variable> below = RunMoved(input, slope, -step);
    double squares = 0;
    for (size_t out = 0; out < weights_.size(); ++out) {
      const Numbers high = NumbersOf(above[out].ReadValues());
      const Numbers low = NumbersOf(below[out].ReadValues());
      if (high.size() != weights_[out].size() || low.size() != high.size())
        trial_.FailOn(CPUPlace(), "a small step in ", input, " resizes ", sum_.outputs[out]);
      for (size_t i = 0; i < high.size(); ++i) {
        if (std::isinf(high[i]) && high[i] == low[i]) continue;
        slope.value += (high[i] - low[i]) * weights_[out][i] / (2 * step);
        squares += std::pow(high[i] * weights_[out][i], 2);
      }
    }
    const double epsilon =
        is_wide ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
    slope.rounding = 4 * epsilon * std::sqrt(squares) / step;
  }

  std::vector<Variable> RunMoved(const std::string& input, const Slope& slope, double step) {
    Variable& value = std::ranges::find(trial_.inputs, input, &OpTester::Operand::name)->value;
    const Tensor original = value.ReadValues();
    Numbers moved = NumbersOf(original);
    for (const auto& [offset, share] : slope.direction) moved[offset] += step * share;
    value.SetValues(FloatsOf(moved, original.dims(), original.dtype()));
    std::vector<Variable> results = trial_.Run(executor_, CPUPlace(), sum_.outputs);
    value.SetValues(original);
    return results;
  }

  OpTrial trial_;
  const WeightedSum& sum_;
  const GradientCheck& check_;
  std::vector<Numbers> weights_;
  Executor executor_{CPUPlace()};
  std::map<std::string, std::vector<Slope>> slopes_;
};

// Says along which direction a gradient first disagrees with the differences.
std::optional<std::string> Disagreement(const Tensor& gradient, const std::vector<Slope>& slopes,
                                        double tolerance) {
  const Numbers numbers = NumbersOf(gradient);
  // A number near zero is the sum of terms of the usual size, and has their rounding errors.
  const double squares = std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0);
  const double usual = std::max(1e-2, std::sqrt(squares / numbers.size()));
  if (const auto bad = std::ranges::find_if(numbers, [](double x) { return !std::isfinite(x); });
      bad != numbers.end()) {
    return Str("has ", *bad, " at ", PositionIn(gradient.dims(), bad - numbers.begin()));
  }
  for (const Slope& slope : slopes) {
    double along = 0;
    double size = 0;
    for (const auto& [offset, share] : slope.direction) {
      along += numbers[offset] * share;
      size += std::pow(numbers[offset] * share, 2);
    }
    const double allowed = tolerance * (std::sqrt(size) + usual) + slope.rounding;
    if (std::abs(along - slope.value) <= allowed) continue;
    const std::string where = slope.direction.size() == 1
                                  ? "at " + PositionIn(gradient.dims(), slope.direction[0].first)
                                  : "along a random direction";
    return Str("has ", along, " ", where, ", but central differences give ", slope.value);
  }
  return std::nullopt;
}

}  // namespace
}  // namespace op_testing

std::map<std::string, Tensor> OpTester::Gradients(Place place, const GradientCheck& check) const {
  const op_testing::OpTrial trial(op_, inputs_, outputs_);
  return op_testing::Backward(trial, {trial, check}, check).On(place);
}

const OpTester& OpTester::CheckGradient(const GradientCheck& check) const {
  const op_testing::OpTrial trial(op_, inputs_, outputs_);
  const op_testing::WeightedSum sum(trial, check);
  const op_testing::Backward backward(trial, sum, check);
  op_testing::Differences differences(op_testing::Widened(op_, inputs_, outputs_), sum, check);
  for (const Place place : check.places.empty() ? Places() : check.places) {
    for (const auto& [name, gradient] : backward.On(place)) {
      const double by_dtype = !differences.AreInFloat64(name)                    ? 5e-3
                              : trial.program.Var(name).dtype == DType::kFloat32 ? 1e-3
                                                                                 : 1e-5;
      const auto fault = op_testing::Disagreement(gradient, differences.Of(name, gradient.numel()),
                                                  check.tolerance > 0 ? check.tolerance : by_dtype);
      if (fault) trial.FailOn(place, GradName(name), " ", *fault);
    }
  }
  return *this;
}

}  // namespace sparsefluid
