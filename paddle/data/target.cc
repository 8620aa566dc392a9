#include "paddle/data/target.h"

#include <nlohmann/json.hpp>

#include "paddle/base/error.h"

namespace sparsefluid::data {

Target Target::Parse(std::string_view json) try {
  const auto saved = nlohmann::json::parse(json);
  const nlohmann::json& target = saved.at("target");
  const std::string model = saved.at("settings").at("model");
  const double mean = target.at("mean"), deviation = target.at("deviation");
  return {model, !target.at("classes").is_null(), mean, deviation};
} catch (const nlohmann::json::exception& error) {
  Fail("the recipe is damaged: ", error.what());
}

}  // namespace sparsefluid::data
