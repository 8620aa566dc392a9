// A model with a growing table, a fixed one and a dense layer, and batches for it.
#pragma once

#include <algorithm>
#include <map>

#include "paddle/base/random.h"
#include "paddle/executor/executor.h"
#include "paddle/executor/training.h"

namespace sparsefluid {

struct Ranker {
  static constexpr int64_t kItems = 10;
  static constexpr int64_t kSamples = 7;

  explicit Ranker(const Optimizer& optimizer) {
    using Shape = std::vector<int64_t>;
    AddParameter(main, startup, "tags", "create_table", {{"width", 3}});
    AddParameter(main, startup, "items", "uniform_random", {{"shape", Shape{kItems, 3}}});
    AddParameter(main, startup, "w", "uniform_random", {{"shape", Shape{3, 1}}, {"seed", 1}});
    AddParameter(main, startup, "b", "fill_constant", {{"shape", Shape{1}}});
    main.AddVar({.name = "keys", .dtype = DType::kInt64, .dims = {kUnknown, 1}, .lod_level = 1});
    main.AddVar({.name = "item", .dtype = DType::kInt64, .dims = {kUnknown, 1}});
    main.AddVar({.name = "label", .dims = {kUnknown, 1}, .stop_gradient = true});
    Append("rows", "lookup_sparse_table", {{"W", {"tags"}}, {"Ids", {"keys"}}});
    Append("user", "sequence_pool", {{"X", {"rows"}}}, {{"pooltype", "SUM"}});
    Append("vector", "lookup_table", {{"W", {"items"}}, {"Ids", {"item"}}}, {{"is_sparse", true}});
    Append("cross", "elementwise_mul", {{"X", {"user"}}, {"Y", {"vector"}}});
    Append("product", "mul", {{"X", {"cross"}}, {"Y", {"w"}}});
    Append("logit", "elementwise_add", {{"X", {"product"}}, {"Y", {"b"}}});
    Append("score", "sigmoid", {{"X", {"logit"}}});
    Append("cost", "square_error_cost", {{"X", {"score"}}, {"Y", {"label"}}});
    Append("loss", "mean", {{"X", {"cost"}}});
    Minimize(main, startup, "loss", optimizer);
  }

  // The samples [first, last) of a step's batch. Their bags have 0 to 3 keys, which often repeat.
  static std::vector<Feed> Batch(int64_t step, int64_t first = 0, int64_t last = kSamples) {
    std::vector<int64_t> keys, lengths, items;
    std::vector<float> labels;
    for (int64_t sample = first; sample < last; ++sample) {
      const RandomStream draws(step, sample);
      lengths.push_back(draws.Bits(0) % 4);
      for (int64_t i = 0; i < lengths.back(); ++i) keys.push_back(Mix(draws.Bits(2 + i) % 12));
      items.push_back(draws.Bits(1) % kItems);
      labels.push_back(items.back() % 2);
    }
    const auto column = [](const auto& values) {
      return Tensor::FromVector(values, {std::ssize(values), 1});
    };
    return {{"keys", LoDTensor(column(keys), LoD::FromLengths({lengths}))},
            {"item", LoDTensor(column(items))},
            {"label", LoDTensor(column(labels))}};
  }

  // Returns the loss.
  float Step(Executor& executor, const Scope& scope, const std::vector<Feed>& batch) const {
    return executor.Run(main, scope, batch, {"loss"})[0].tensor()->ToVector<float>()[0];
  }

  // The growing table's rows in the order of their keys, and then the other parameters.
  static std::vector<float> WeightsIn(const Scope& scope) {
    const SelectedRows table = scope.FindVar("tags")->ReadSelectedRows();
    std::map<int64_t, std::vector<float>> rows;
    for (int64_t i = 0; const int64_t key : table.rows.ToVector<int64_t>()) {
      rows[key] = table.value.SliceRows(i, i + 1).ToVector<float>();
      ++i;
    }
    std::vector<float> all;
    for (const auto& [key, row] : rows) all.insert(all.end(), row.begin(), row.end());
    for (const char* name : {"items", "w", "b"}) {
      std::ranges::copy(scope.FindVar(name)->tensor()->ToVector<float>(), std::back_inserter(all));
    }
    return all;
  }

  Program startup;
  Program main;

 private:
  void Append(const char* out, const char* type, SlotMap inputs, AttributeMap attrs = {}) {
    main.AppendOp({type, std::move(inputs), {{"Out", {out}}}, std::move(attrs)});
  }
};

inline std::vector<Optimizer> EveryOptimizer() {
  return {{"sgd", 0.5},   {"adagrad", 0.1, {{"initial_accumulator_value", 0.1}}},
          {"adam", 0.05}, {"rowwise_adagrad", 0.1, {{"initial_accumulator_value", 0.1}}},
          {"ftrl", 0.1},  {"momentum", 0.1}};
}

}  // namespace sparsefluid
