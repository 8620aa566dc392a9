// A small model and a batch for it, for tests of whole programs.
#pragma once

#include "paddle/executor/executor.h"
#include "paddle/passes/backward.h"

namespace sparsefluid {

using Sizes = std::vector<int64_t>;

// Predicts a number as the sum of a growing table's rows for a bag of keys.
struct Regression {
  explicit Regression(AttributeMap table_attrs = {}) {
    table_attrs["width"] = 1;
    for (Program* program : {&startup, &main}) {
      program->AddVar({"w", VarKind::kSelectedRows, DType::kFloat32, {0, 1}, 0, true, true});
      program->AddVar({.name = "rate", .dims = {1}, .persistable = true, .stop_gradient = true});
    }
    startup.AppendOp({"create_table", {}, {{"Out", {"w"}}}, table_attrs});
    startup.AppendOp(
        {"fill_constant", {}, {{"Out", {"rate"}}}, {{"shape", Sizes{1}}, {"value", 0.7}}});

    main.AddVar({.name = "keys", .dtype = DType::kInt64, .dims = {kUnknown, 1}, .lod_level = 1});
    main.AddVar({.name = "label", .dims = {kUnknown, 1}, .stop_gradient = true});
    main.AppendOp({"lookup_sparse_table",
                   {{"W", {"w"}}, {"Ids", {"keys"}}},
                   {{"Out", {"rows"}}},
                   {{"max", 0.3}}});
    main.AppendOp({"sequence_pool",
                   {{"X", {"rows"}}},
                   {{"Out", {"score"}}},
                   {{"pooltype", std::string("SUM")}}});
    main.AppendOp({"square_error_cost", {{"X", {"score"}}, {"Y", {"label"}}}, {{"Out", {"cost"}}}});
    main.AppendOp({"mean", {{"X", {"cost"}}}, {{"Out", {"loss"}}}});
    AppendBackward(main, "loss");
    main.AppendOp({"adagrad",
                   {{"Param", {"w"}}, {"Grad", {"w@GRAD"}}, {"LearningRate", {"rate"}}},
                   {{"ParamOut", {"w"}}},
                   {},
                   OpRole::kOptimize});
  }

  Program startup;
  Program main;
};

inline std::vector<Feed> Batch(int64_t last_key = 7) {
  const Tensor keys = Tensor::FromVector<int64_t>({INT64_MIN, -1, -1, last_key}, {4, 1});
  return {{"keys", LoDTensor(keys, LoD({{0, 2, 3, 4}}))},
          {"label", LoDTensor(Tensor::FromVector<float>({3, 1, -2}, {3, 1}))}};
}

}  // namespace sparsefluid
