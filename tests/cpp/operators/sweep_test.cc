// Every registered op, through OpTester. Its values must be those of the baseline instruction set,
// which tests/python/ops holds to NumPy, and its gradients those of central differences.
#include <algorithm>
#include <set>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/platform/profiler.h"
#include "paddle/testing/host_values.h"
#include "paddle/testing/op_tester.h"
#include "paddle/testing/thread_communicator.h"
#include "tests/cpp/operators/op_samples.h"
#include "tests/cpp/targets.h"

namespace sparsefluid::samples {
namespace {

// Other tests register ops of their own.
std::vector<std::string> BuiltInTypes() {
  OpRegistry ops;
  RegisterBuiltinOps(ops);
  return ops.Types();
}

bool Gives(const Sample& sample, const std::string& slot) {
  return std::ranges::any_of(sample.inputs, [&](const auto& input) { return input.first == slot; });
}

// Dense and sparse gradients of a tensor, and a sparse one of a table. A fused optimizer takes the
// gradient of a lookup.
std::vector<Sample> OptimizerSamples(const OpSchema& schema) {
  Sample of_table{schema.type, {{"LearningRate", Positive({1})}}};
  Sample of_tensor = of_table;
  for (const StateSchema& state : schema.states) {
    const bool is_number = state.extent == StateSchema::kOneNumber;
    const Dims dims =
        is_number ? Dims{1} : Dims{3, 4}.First(state.extent == StateSchema::kEachRow ? 1 : 2);
    of_tensor.inputs.emplace_back(state.input, Positive(dims));
    if (is_number) of_table.inputs.push_back(of_tensor.inputs.back());
  }
  if (schema.internal) {
    for (const char* slot : {"Ids", "Slots"}) of_tensor.inputs.emplace_back(slot, Ids({2, 0, 2}));
    of_tensor.inputs.emplace_back("Grads", Floats({3, 4}));
    using List = std::vector<int32_t>;
    of_tensor.attrs = {{"pooling", List{0}},
                       {"weights_at", List{-1}},
                       {"is_padded", List{0}},
                       {"padding_ids", List{0}}};
    return {of_tensor};
  }
  of_table.inputs.emplace_back("Param", Rows({0, 1, 2}));
  std::vector<Sample> all = {of_table, of_tensor, of_tensor};
  for (const int i : {0, 1}) all[i].inputs.emplace_back("Grad", Rows({2, 0, 2}));
  return all;
}

Sample Completed(Sample sample, const OpSchema& schema) {
  for (const auto& [slot, doc, rules, key] : schema.inputs) {
    if (rules.optional || Gives(sample, slot)) continue;
    for (int i = 0; i < (rules.list ? 2 : 1); ++i) {
      const bool is_sparse = rules.form == Form::kSparse || rules.form == Form::kTable;
      sample.inputs.emplace_back(slot, is_sparse ? Variable(Rows({2, 0, 2}))
                                       : rules.elements == Elements::kIds ? Ids({2, 0, 2})
                                                                          : Floats({3, 4}));
    }
  }
  if (!sample.outputs.empty()) return sample;
  for (const auto& [slot, doc, rules, key] : schema.outputs) {
    if (rules.updates.empty() || Gives(sample, rules.updates)) sample.outputs.push_back(slot);
  }
  return sample;
}

const std::vector<Sample>& EverySample() {
  static const std::vector<Sample> all = [] {
    const OpRegistry& ops = OpRegistry::Global();
    std::vector<Sample> samples = OpSamples();
    for (const std::string& type : BuiltInTypes()) {
      const OpSchema& schema = ops.Get(type);
      const bool is_listed = std::ranges::count(samples, type, &Sample::op) > 0;
      if (is_listed || schema.forward != nullptr || type.ends_with("_grad")) continue;
      const bool is_optimizer = std::ranges::count(schema.inputs, "Param", &InputSchema::name) > 0;
      if (is_optimizer) std::ranges::copy(OptimizerSamples(schema), std::back_inserter(samples));
      if (!is_optimizer && !schema.outputs.empty()) samples.push_back({type});
    }
    for (Sample& sample : samples) sample = Completed(sample, ops.Get(sample.op));
    return samples;
  }();
  return all;
}

OpTester TesterOf(const Sample& sample, DType dtype) {
  OpTester tester(sample.op);
  for (auto [slot, value] : sample.inputs) {
    if (const Tensor values = value.ReadValues(); IsFloat(values.dtype()))
      value.SetValues(op_testing::FloatsOf(op_testing::NumbersOf(values), values.dims(), dtype));
    value.tensor() ? tester.Input(slot, *value.tensor())
                   : tester.Input(slot, *value.selected_rows());
  }
  for (const auto& [name, value] : sample.attrs) tester.Attr(name, value);
  return tester;
}

class Sweep : public OnTarget {
 protected:
  // Fusion would replace some of the ops. A kernel that leaves an output unwritten gives NaN.
  Sweep() {
    flags::Set("fuse", "false");
    flags::Set("check_memory", "true");
  }
  ~Sweep() override {
    flags::Set("fuse", "true");
    flags::Set("check_memory", "false");
  }

  void Check(const Sample& sample, DType dtype) const {
    OpTester baseline = TesterOf(sample, dtype);
    OpTester tester = baseline;
    for (const std::string& slot : sample.outputs) baseline.Output(slot);
    flags::Set("isa", "baseline");
    const OpTester::Operands expected = baseline.Run(CPUPlace());
    flags::Set("isa", place.is_cpu() ? GetParam() : "");
    for (const auto& [slot, name, value] : expected) {
      value.tensor() ? tester.Output(slot, *value.tensor())
                     : tester.Output(slot, *value.selected_rows());
    }
    tester.CheckOutput({.places = {place}});

    const auto has_floats = [](const auto& input) {
      return IsFloat(input.second.ReadValues().dtype());
    };
    if (OpRegistry::Global().Get(sample.op).grad && std::ranges::any_of(sample.inputs, has_floats))
      tester.CheckGradient(
          {.outputs = sample.differentiated, .most_numbers = 6, .places = {place}});
  }
};
INSTANTIATE_TEST_SUITE_P(On, Sweep, EveryTarget(), TargetName);

TEST_P(Sweep, EveryOpRunsAndPassesItsChecks) {
  const int64_t overruns = CountsSoFar().overruns;
  profiler::Start();
  RunRanks(1, [&](const auto& /*group*/) {  // Some ops need a job.
    for (const Sample& sample : EverySample()) {
      try {
        for (const DType dtype : {DType::kFloat32, DType::kFloat64}) Check(sample, dtype);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what() << "\nMend " << sample.op
                      << ", or give it a sample that suits it in op_samples.cc.";
      }
    }
  });
  std::set<std::string> swept;
  for (const profiler::Event& event : profiler::Stop()) swept.insert(event.name);
  for (const std::string& type : BuiltInTypes()) {
    // An op with no outputs is a check that a plan makes between its ops, and cannot be fetched.
    const bool can_run = !OpRegistry::Global().Get(type).outputs.empty();
    EXPECT_EQ(swept.contains(type), can_run) << type << " never ran";
  }
  EXPECT_EQ(CountsSoFar().overruns, overruns) << "a kernel wrote outside its buffer";
}

}  // namespace
}  // namespace sparsefluid::samples
