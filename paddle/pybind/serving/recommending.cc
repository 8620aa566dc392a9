// Finds the best items for a few ids, with a model that recommends.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "paddle/pybind/lists.h"
#include "paddle/serving/served_recommender.h"

namespace sparsefluid::pybind {
namespace {

using serving::ServedRecommender;

// The items' ids, with a list for each id asked about; the scores of all; and how many of the ids
// asked about are unknown.
using ItemLists = std::tuple<std::vector<std::vector<std::string_view>>, Result<float>, int64_t>;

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

// Returns nothing unless each is the plain id of an item of the catalog.
std::optional<std::vector<ServedRecommender::Candidate>> CandidatesNamed(
    const ServedRecommender& model, const nb::list& ids) {
  const auto keys = KeysOfPlainIds(model.feature(SearchBy(/*are_users=*/false)), ids);
  if (!keys) return std::nullopt;
  std::vector<ServedRecommender::Candidate> candidates;
  for (const int64_t key : *keys) {
    const int64_t number = model.catalog().NumberOf(key);
    if (number < 0) return std::nullopt;
    candidates.push_back({number, nb::cast<std::string_view>(ids[candidates.size()])});
  }
  return candidates;
}

// No other thread may change `among` meanwhile. If it is empty, all items are candidates.
std::optional<ItemLists> FindItems(const ServedRecommender& model, bool are_users,
                                   const nb::list& ids, int64_t k, const nb::list& among) {
  const ServedRecommender::Search search = SearchBy(are_users);
  const std::optional<std::vector<int64_t>> keys = KeysOfPlainIds(model.feature(search), ids);
  auto candidates = CandidatesNamed(model, among);
  if (!keys || !candidates) return std::nullopt;
  std::vector<std::vector<std::string_view>> items(keys->size());
  std::vector<float> scores;
  const auto add = [&](int64_t asked, std::string_view item, float score) {
    items[asked].push_back(item);
    scores.push_back(score);
  };
  const int64_t unknown =
      WithoutGil([&] { return model.Find(search, *keys, k, add, std::move(*candidates)); });
  return ItemLists{std::move(items), HandOver(std::move(scores)), unknown};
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
