// train FOLDER STEPS
//
// Learns which bags of words are praise, from made-up reviews, and then saves the model and serves
// it. A second run with more steps goes on from the first one's checkpoint.
#include <iostream>
#include <random>

#include "paddle/base/features.h"
#include "paddle/executor/executor.h"
#include "paddle/executor/saved_model.h"
#include "paddle/executor/scorer.h"
#include "paddle/executor/training.h"

using namespace sparsefluid;
using Bags = std::vector<std::vector<std::string_view>>;

namespace {

void Build(Program& main, Program& startup) {
  main.AddVar({.name = "words", .dtype = DType::kInt64, .dims = {kUnknown, 1}, .lod_level = 1});
  main.AddVar({.name = "label", .dims = {kUnknown, 1}, .stop_gradient = true});
  AddParameter(main, startup, "table", "create_table", {{"width", 8}});
  AddParameter(main, startup, "w", "uniform_random", {{"shape", std::vector{8, 1}}});

  const auto append = [&](const char* out, const char* type, SlotMap in, AttributeMap attrs = {}) {
    main.AppendOp({type, std::move(in), {{"Out", {out}}}, std::move(attrs)});
  };
  append("rows", "lookup_sparse_table", {{"W", {"table"}}, {"Ids", {"words"}}},
         {{"min", -0.01}, {"max", 0.01}});
  append("bags", "sequence_pool", {{"X", {"rows"}}}, {{"pooltype", "SUM"}});
  append("logit", "mul", {{"X", {"bags"}}, {"Y", {"w"}}});
  append("chance", "sigmoid", {{"X", {"logit"}}});
  append("losses", "sigmoid_cross_entropy_with_logits", {{"X", {"logit"}}, {"Label", {"label"}}});
  append("loss", "mean", {{"X", {"losses"}}});
  Minimize(main, startup, "loss", {.type = "adam", .learning_rate = 0.02});
}

LoDTensor KeysOf(const Bags& bags) {
  std::vector<int64_t> keys, lengths;
  for (const auto& bag : bags) {
    for (const int64_t key : HashKeys("word", bag)) keys.push_back(key);
    lengths.push_back(std::ssize(bag));
  }
  return {Tensor::FromVector(keys, {std::ssize(keys), 1}), LoD::FromLengths({lengths})};
}

std::vector<Feed> Batch(int64_t step) {
  const Bags words = {
      {"dull", "stale", "cold"}, {"fresh", "lovely", "warm"}, {"tea", "jam", "rye"}};
  std::mt19937 random(step);
  Bags bags;
  std::vector<float> labels;
  while (bags.size() < 32) {
    const bool is_praise = random() % 2;
    bags.push_back({words[is_praise][random() % 3], words[2][random() % 3]});
    labels.push_back(is_praise);
  }
  return {{"words", KeysOf(bags)}, {"label", LoDTensor(Tensor::FromVector(labels, {32, 1}))}};
}

}  // namespace

int main(int argc, char** argv) try {
  Require(argc == 3, "usage: train FOLDER STEPS");
  const std::filesystem::path folder = argv[1], checkpoints = folder / "checkpoints";
  Program main, startup;
  Build(main, startup);

  const Place place = CPUPlace();
  const Scope scope;
  Executor executor(place);
  executor.Run(startup, scope);
  int64_t step = 0;
  if (HasCheckpoint(checkpoints))
    step = std::stoll(LoadCheckpoint(checkpoints, main, scope, place));
  while (step < std::stoll(argv[2])) {
    const std::vector<Variable> fetched = executor.Run(main, scope, Batch(step), {"loss"});
    if (++step % 20 != 0) continue;
    std::cout << "step " << step << ": loss " << fetched[0].tensor()->ToVector<float>()[0] << '\n';
    SaveCheckpoint(checkpoints, main, scope, {.keep = 2, .extra = std::to_string(step)});
  }
  SaveModel({folder / "model"}, main, {.feeds = {"words"}, .fetches = {"chance"}}, &scope);

  const Scorer scorer(folder / "model");
  const auto targets =
      scorer.Run({{"words", KeysOf({{"lovely", "new", "tea"}, {"stale", "rye"}})}});
  for (const float chance : targets[0].ToVector<float>()) std::cout << chance << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
