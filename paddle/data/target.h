// The rest of a trained model's recipe.json: its kind, and what its output stands for.
#pragma once

#include <string>
#include <string_view>

namespace sparsefluid::data {

struct Target {
  // Throws if the text is no recipe.
  static Target Parse(std::string_view json);

  std::string model;  // "lr", "fm", "deepfm" or "dcn".
  bool is_classification;
  double mean, deviation;
};

}  // namespace sparsefluid::data
