// The rest of a trained model's recipe.json: its networks, and what their outputs stand for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sparsefluid::data {

struct NetworkSpec {
  // One of the models whose outputs are averaged.
  struct Member {
    std::string model;  // "lr", "fm", "deepfm" or "dcn".
    int64_t width;      // Of an id's vector for one label, or 0 if it is the only member.
  };
  struct Target {
    bool is_classification;
    double mean, deviation;
  };

  // Throws if the text is no recipe of a model that scores rows.
  static NetworkSpec Parse(std::string_view json);

  std::vector<Member> members;
  std::vector<Target> targets;  // One for each label.
};

}  // namespace sparsefluid::data
