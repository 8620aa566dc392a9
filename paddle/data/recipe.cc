#include "paddle/data/recipe.h"

#include <nlohmann/json.hpp>

#include "paddle/base/error.h"

namespace sparsefluid {
namespace {

constexpr int kVersion = 3;

Recipe::Role RoleNamed(const std::string& name) {
  using enum Recipe::Role;
  static const std::map<std::string, Recipe::Role> kRoles = {
      {"id", kId},         {"number", kNumber}, {"bag", kBag},       {"label", kLabel},
      {"weight", kWeight}, {"split", kUnused},  {"ignored", kUnused}};
  Require(kRoles.contains(name), "the recipe is damaged: \"", name, "\" is no role");
  return kRoles.at(name);
}

IdContent ContentOf(const nlohmann::json& column) {
  using enum IdContent;
  static const std::map<std::string, IdContent> kContents = {
      {"versions", kVersions}, {"times", kTimes}, {"bytes", kBytes}};
  if (column.contains("holds")) {
    const std::string name = column["holds"];
    Require(kContents.contains(name), "the recipe is damaged: no column holds \"", name, "\"");
    return kContents.at(name);
  }
  return kAny;
}

Recipe::Column ColumnIn(const nlohmann::json& json) {
  Recipe::Column column{json.at("name"), json.at("namespace"), RoleNamed(json.at("role"))};
  if (column.role == Recipe::Role::kBag) json.at("separator").get_to(column.separator);
  column.has_values = json.value("has_values", false);
  column.edges = json.value("edges", column.edges);
  column.position_edges = json.value("position_edges", column.position_edges);
  column.decimal_comma = json.value("decimal_comma", false);
  column.unit = json.value("unit", 1.0);
  column.head = json.value("head", 0);
  column.content = ContentOf(json);
  column.side = json.value("side", "");
  return column;
}

}  // namespace

Recipe Recipe::Parse(std::string_view json) try {
  const auto saved = nlohmann::json::parse(json);
  const double rule = saved.value("key_rule", 1.0);
  Require(saved.at("version").get<double>() <= kVersion &&
              (rule == 0 || rule == 1 || rule == 2 || rule == 3),
          "the recipe needs a newer sparsefluid");
  Recipe recipe{.key_rule = static_cast<KeyRule>(static_cast<int>(rule))};
  for (const auto& column : saved.at("columns")) recipe.columns.push_back(ColumnIn(column));
  const nlohmann::json settings = saved.value("settings", nlohmann::json::object());
  recipe.crosses = settings.value("crosses", recipe.crosses);
  if (settings.contains("knots") && !settings["knots"].is_null()) recipe.knots = settings["knots"];
  if (const auto target = saved.find("target");
      target != saved.end() && target->is_object() && !recipe.recommends()) {
    recipe.are_classes.push_back(!target->at("classes").is_null());
    for (const auto& more : saved.value("more_targets", nlohmann::json::array())) {
      recipe.are_classes.push_back(!more.at("classes").is_null());
    }
  }
  return recipe;
} catch (const nlohmann::json::exception& error) {
  Fail("the recipe is damaged: ", error.what());
}

bool Recipe::ReadsAs(const Recipe& other) const {
  const auto is_like = [](const Column& a, const Column& b) {
    return a.name == b.name && a.role == b.role && a.side == b.side && a.head == b.head &&
           a.separator == b.separator && a.has_values == b.has_values &&
           a.position_edges.empty() == b.position_edges.empty();
  };
  return key_rule == other.key_rule && are_classes == other.are_classes &&
         std::ranges::equal(columns, other.columns, is_like);
}

}  // namespace sparsefluid
