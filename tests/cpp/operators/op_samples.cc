#include "tests/cpp/operators/op_samples.h"

namespace sparsefluid::samples {

// In the order of the ops' names. Optimizers get theirs from their schemas.
std::vector<Sample> OpSamples() {
  using List = std::vector<int32_t>;
  using Reals = std::vector<double>;
  const LoD::Levels bags = {{2, 0, 3}};
  const LoDTensor ragged = Floats({5, 4}, bags);
  const LoDTensor cube = Floats({2, 3, 4});
  const LoDTensor images = Floats({2, 2, 4, 3});
  const LoDTensor keys = Ids({7, -1, 99, 7, 99}, bags);
  const SelectedRows table = Rows({-1, 7, 99}, 0);
  const SelectedRows rows = Rows({2, 0, 2});
  const AttributeMap pooled = {{"drops_final_one", List{1}},
                               {"pad_values", Reals{0}},
                               {"pooling", List{1}},
                               {"weights_at", List{-1}}};
  return {
      {"accuracy", {{"Indices", Ints({2, 1, 1, 3, 0, 2}, {3, 2})}}},
      {"attention",
       {{"Q", ragged}, {"K", Floats({5, 4}, bags)}, {"V", Floats({5, 2}, bags)}},
       {{"heads", 2}, {"causal", true}}},
      {"batch_norm",
       {{"X", images},
        {"Scale", Floats({2})},
        {"Bias", Floats({2})},
        {"BatchMean", Floats({2})},
        {"BatchVariance", Positive({2})}}},
      {"cast", {}, {{"out_dtype", 6}}},
      {"clear_if", {{"Condition", Ids({0})}}},
      {"clear_if", {{"X", rows}, {"Condition", Ids({1})}}},
      {"clip", {}, {{"min", -0.5}, {"max", 0.5}}},
      {"concat", {}, {{"axis", 1}}},
      {"conv2d", {{"Input", images}, {"Filter", Floats({3, 2, 2, 2})}}, {{"paddings", List{1, 0}}}},
      {"create_table", {}, {{"width", 3}}},
      {"cross_entropy", {{"X", Positive({3, 4})}, {"Label", Ids({2, 0, 3})}}},
      {"depthwise_conv2d", {{"Input", images}, {"Filter", Floats({2, 1, 2, 2})}}, {{"groups", 2}}},
      {"elementwise_mul", {{"X", cube}, {"Y", Floats({3})}}, {{"axis", 1}}},
      {"exchange", {{"Parts", rows}, {"Terms", cube}}},
      {"fill_constant", {}, {{"shape", List{2, 3}}, {"value", 1.5}}},
      {"fused_lerp", {{"Share", Positive({3, 1})}}},
      {"fused_lookup_sparse_table", {{"W", table}, {"Ids", keys}}, pooled},
      {"fused_lookup_table", {{"Ids", Ids({2, 0, 1, 1, 2}, bags)}}, pooled},
      {"fused_mul", {{"Y", Floats({4, 2})}, {"Bias", Floats({2})}}, {{"activation", "relu"}}},
      {"gaussian_random", {}, {{"shape", List{2, 3}}}},
      {"gru",
       {{"Input", Floats({5, 6}, bags)},
        {"H0", Floats({3, 2})},
        {"Weight", Floats({2, 6})},
        {"Bias", Floats({1, 6})}}},
      {"gru_unit",
       {{"Input", Floats({3, 6})}, {"HiddenPrev", Floats({3, 2})}, {"Weight", Floats({2, 6})}}},
      {"increment", {{"X", Ids({41})}}},
      {"layer_norm", {{"Scale", Floats({4})}, {"Bias", Floats({4})}}},
      {"log", {{"X", Positive({3, 4})}}},
      {"log_expected_count", {{"Counts", Positive({3})}, {"LogRate", Floats({1})}}},
      {"log_loss", {{"Predicted", Positive({3, 4})}}},
      {"lookup_sparse_table", {{"W", table}, {"Ids", Ids({7, 5, -1, 7, 5}, bags)}}},
      {"lookup_table", {}, {{"is_sparse", false}}},
      {"lookup_table", {}, {{"is_sparse", true}, {"padding_idx", 0}}},
      {"lookup_table", {{"W", table}, {"Ids", keys}}},
      {"lstm",
       {{"Input", Floats({5, 8}, bags)}, {"Weight", Floats({2, 8})}, {"Bias", Floats({1, 14})}}},
      {"masked_fill", {{"Mask", Ids({0, 1, 0})}}, {{"value", 9}}},
      {"matmul", {{"X", cube}}, {{"transpose_Y", true}, {"alpha", 0.5}}},
      {"matmul_v2", {}, {{"trans_x", true}}},
      {"moving_average", {{"Count", Positive({1})}}},
      {"mul", {{"X", ragged}, {"Y", Floats({4, 2})}}},
      {"pool2d", {{"X", images}}, {{"ksize", List{2, 2}}}},
      {"pow", {}, {{"factor", 3}}},
      {"pull_rows",
       {{"Keys", LoDTensor(Ints({2, 0}, {2}), LoD::FromLengths({{2}}))}, {"W", Floats({3, 4})}},
       {{"grows", List{0}}, {"tallies", List{0}}}},
      {"reshape2", {}, {{"shape", List{0, 2, -1}}}},
      {"route_ids", {{"Ids", Ids({1, 5, 1, 7})}}},
      {"sample_by_count", {{"Counts", Positive({5})}}, {{"num_samples", 4}}},
      {"sampled_softmax", {{"NegativeIds", Ids({1, 0, 3})}}},
      {"scale", {{"X", rows}}, {{"scale", 2}}},
      {"scale", {{"X", ragged}}, {{"scale", 2}, {"bias", 1}}},
      {"search_top_k", {}, {{"k", 2}}},
      {"sequence_conv",
       {{"X", ragged}, {"Filter", Floats({12, 2})}},
       {{"contextLength", 3}, {"contextStart", -1}}},
      {"sequence_expand", {{"Y", ragged}}},
      {"sequence_pool", {{"X", ragged}, {"Weights", Floats({5, 1})}}},
      {"sequence_pool", {{"X", ragged}}, {{"pooltype", "MAX"}}},
      {"sequence_softmax", {{"X", ragged}}},
      {"slice", {}, {{"axes", List{1}}, {"starts", List{1}}, {"ends", List{-1}}}},
      {"softmax_with_cross_entropy", {{"Label", Ids({2, 0, 3})}}},
      {"split", {}, {{"axis", 1}, {"sections", List{1, 3}}}, {"Out", "Out"}},
      {"split_selected_rows", {}, {{"height_sections", List{1, 2}}}, {"Out", "Out"}},
      {"sqrt", {{"X", Positive({3, 4})}}},
      {"sum", {{"X", rows}, {"X", Floats({3, 4})}}},
      {"sum", {{"X", rows}, {"X", Rows({1, 2})}}},
      {"sum_and_squares", {{"X", cube}}},
      {"tied_softmax_loss", {{"Query", ragged}, {"W", table}, {"Label", keys}}},
      {"top_k", {}, {{"k", 2}}},
      {"transpose2", {{"X", cube}}, {{"axis", List{2, 0, 1}}}},
      {"uniform_random", {}, {{"shape", List{2, 3}}}},
  };
}

}  // namespace sparsefluid::samples
