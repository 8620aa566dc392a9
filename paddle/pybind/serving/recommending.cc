// Finds the best items for a few ids, with a model that recommends.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "paddle/pybind/arrays.h"
#include "paddle/serving/served_recommender.h"

namespace sparsefluid::pybind {
namespace {

using serving::ServedRecommender;

// The items' ids and their scores, with a list for each id asked about, and how many of those ids
// are unknown.
using ItemLists = std::tuple<std::vector<std::vector<std::string_view>>,
                             std::vector<std::vector<float>>, int64_t>;

ServedRecommender::Search SearchBy(bool are_users) {
  return are_users ? ServedRecommender::Search::kRecommend : ServedRecommender::Search::kSimilar;
}

// Returns nothing if an id is missing or has a fault, since Python words those errors.
std::optional<std::vector<int64_t>> KeysOfPlainIds(const IdFeature& feature, const nb::list& ids) {
  std::vector<int64_t> keys;
  for (const nb::handle id : ids) {
    std::string_view text;
    if (!nb::try_cast(id, text)) return std::nullopt;
    const auto [key, fault] = feature.Read(text);
    if (key == kMissingKey || fault != IdFault::kNone) return std::nullopt;
    keys.push_back(key);
  }
  return keys;
}

std::optional<ItemLists> FindItems(const ServedRecommender& model, bool are_users,
                                   const nb::list& ids, int64_t k) {
  const ServedRecommender::Search search = SearchBy(are_users);
  const std::optional<std::vector<int64_t>> keys = KeysOfPlainIds(model.feature(search), ids);
  if (!keys) return std::nullopt;
  const nb::gil_scoped_release release;
  std::vector<std::vector<std::string_view>> items(keys->size());
  std::vector<std::vector<float>> scores(keys->size());
  const int64_t unknown =
      model.Find(search, *keys, k, [&](int64_t asked, std::string_view item, float score) {
        items[asked].push_back(item);
        scores[asked].push_back(score);
      });
  return ItemLists{std::move(items), std::move(scores), unknown};
}

}  // namespace

void BindRecommending(nb::module_& m) {
  nb::class_<ServedRecommender>(m, "ServedRecommender")
      .def("__init__",
           [](ServedRecommender* self, const nb::bytes& recipe, const nb::bytes& catalog,
              const std::string& table_name, const Variable& table) {
             const std::string_view json(recipe.c_str(), recipe.size());
             const std::string_view bytes(catalog.c_str(), catalog.size());
             const auto scope = std::make_shared<Scope>();
             *scope->Var(table_name) = Variable(table.store());
             const nb::gil_scoped_release release;
             new (self)
                 ServedRecommender(Recipe::Parse(json), serving::Catalog::Parse(bytes), scope);
           })
      .def_prop_ro("item_vectors",
                   [](const ServedRecommender& self) { return self.item_vectors(); })
      .def("keys",
           [](const ServedRecommender& self, bool are_users, const nb::list& ids) {
             return KeysOfPlainIds(self.feature(SearchBy(are_users)), ids);
           })
      .def("find", FindItems);
}

}  // namespace sparsefluid::pybind
