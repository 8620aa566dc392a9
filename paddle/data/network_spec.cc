#include "paddle/data/network_spec.h"

#include <nlohmann/json.hpp>

#include "paddle/base/error.h"

namespace sparsefluid::data {
namespace {

NetworkSpec::Target TargetIn(const nlohmann::json& json) {
  return {!json.at("classes").is_null(), json.at("mean"), json.at("deviation")};
}

}  // namespace

NetworkSpec NetworkSpec::Parse(std::string_view json) try {
  const auto saved = nlohmann::json::parse(json);
  const nlohmann::json& settings = saved.at("settings");
  const std::string model = settings.at("model");
  Require(model != "towers", "this model recommends items, and a Scorer takes only one with ",
          "labels; use `sparsefluid recommend`, `serve` or `export`");
  NetworkSpec spec{{}, {TargetIn(saved.at("target"))}};
  for (const auto& target : saved.value("more_targets", nlohmann::json::array())) {
    spec.targets.push_back(TargetIn(target));
  }
  for (const auto& member : settings.value("members", nlohmann::json::array())) {
    spec.members.push_back({member.at("model"), member.at("width")});
  }
  if (spec.members.empty()) spec.members.push_back({model, 0});
  return spec;
} catch (const nlohmann::json::exception& error) {
  Fail("the recipe is damaged: ", error.what());
}

}  // namespace sparsefluid::data
