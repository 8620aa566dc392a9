#include "paddle/serving/served_recommender.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "paddle/kernels/backend.h"

namespace sparsefluid::serving {
namespace {

using Search = ServedRecommender::Search;

constexpr int64_t kItemsInRun = 1024;

IdFeature EntityFeature(const Recipe& recipe, int64_t position) {
  Require(position >= 0 && position < std::ssize(recipe.columns) &&
              recipe.columns[position].is_entity(),
          kCatalogFile, " does not fit the model's recipe");
  const Recipe::Column& column = recipe.columns[position];
  return IdFeature(column.name_space, recipe.key_rule, column.content, column.is_entity());
}

Tensor AsColumn(const std::vector<int64_t>& numbers) {
  return Tensor::FromVector(numbers, {std::ssize(numbers), 1});
}

Boundary BoundaryOfSearch(Search search) {
  const std::string side = search == Search::kRecommend ? "user" : "item";
  const std::string name = search == Search::kRecommend ? "recommend" : "similar";
  return {{side, "excluded", "candidates"},
          {name + ".scores", name + ".items", SlotsOfLookup(side + ".rows")}};
}

Program SearchingFor(int64_t k, Program program) {
  std::vector<OpDesc> ops = program.ops();
  for (OpDesc& op : ops) {
    if (op.type == "search_top_k") op.attrs["k"] = static_cast<int32_t>(k);
  }
  program.ReplaceOps(std::move(ops));
  return program;
}

}  // namespace

ServedRecommender::ServedRecommender(const Recipe& recipe, Catalog catalog,
                                     std::shared_ptr<const Scope> scope)
    : catalog_(std::move(catalog)),
      features_{EntityFeature(recipe, catalog_.user_column),
                EntityFeature(recipe, catalog_.item_column)},
      scope_(std::move(scope)),
      item_vectors_(ComputeItemVectors()) {}

ServedRecommender::~ServedRecommender() {
  for (const ProgramsByK& programs : programs_) {
    for (const std::atomic<const ServedProgram*>& program : programs) delete program.load();
  }
}

Tensor ServedRecommender::ComputeItemVectors() const {
  const ServedProgram program(catalog_.program, {{"item", "item.counts"}, {"item.vectors"}},
                              scope_);
  const Tensor keys = AsColumn(catalog_.item_keys), counts = AsColumn(catalog_.item_counts);
  const int64_t width = catalog_.program.Var("item.vectors").dims.row_size();
  Tensor vectors(CPUPlace(), DType::kFloat32, {keys.numel(), width});
  for (int64_t first = 0; first < keys.numel(); first += kItemsInRun) {
    const int64_t end = std::min(first + kItemsInRun, keys.numel());
    const LoDTensor feeds[] = {keys.SliceRows(first, end), counts.SliceRows(first, end)};
    program.Run({feeds, std::ssize(feeds)}, [&](Span<const LoDTensor> fetches) {
      Require(fetches[0].dims() == Dims{end - first, width}, kCatalogFile, " has a bad program");
      std::ranges::copy(fetches[0].span<const float>(), vectors.matrix<float>().row(first));
    });
  }
  return vectors;
}

int64_t ServedRecommender::Find(Search search, const std::vector<int64_t>& keys, int64_t k,
                                Visit visit, std::vector<Candidate> candidates) const {
  Require(k >= 1 && k <= kMostK, "k must be from 1 to ", kMostK, ", not ", k);
  k = std::min(k, std::max<int64_t>(std::ssize(catalog_.item_keys), 1));
  std::ranges::stable_sort(candidates, {}, &Candidate::number);
  const auto are_same = [](const Candidate& a, const Candidate& b) { return a.number == b.number; };
  candidates.erase(std::unique(candidates.begin(), candidates.end(), are_same), candidates.end());
  const auto id_of = [&](int64_t found) {
    return candidates.empty() ? catalog_.IdOf(found) : candidates.at(found).id;
  };
  const LoDTensor feeds[] = {AsColumn(keys), ExcludedItems(search, keys, candidates),
                             VectorsOf(candidates)};
  int64_t unknown = 0;
  ProgramFor(search, k).Run({feeds, std::ssize(feeds)}, [&](Span<const LoDTensor> fetches) {
    const Matrix<const float> scores = fetches[0].matrix<const float>();
    const Matrix<const int64_t> items = fetches[1].matrix<const int64_t>();
    Require(scores.rows == std::ssize(keys) && scores.width >= k &&
                fetches[0].dims() == fetches[1].dims(),
            kCatalogFile, " has a bad program");
    for (int64_t asked = 0; asked < scores.rows; ++asked) {
      for (int64_t rank = 0; rank < k; ++rank) {
        const float score = scores.row(asked)[rank];
        if (score > -std::numeric_limits<float>::infinity())
          visit(asked, id_of(items.row(asked)[rank]), score);
      }
    }
    unknown = std::ranges::count(fetches[2].span<const int64_t>(), kernels::kNoSlot);
  });
  return unknown;
}

const ServedProgram& ServedRecommender::ProgramFor(Search search, int64_t k) const {
  const auto bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(k - 1)));
  std::atomic<const ServedProgram*>& kept =
      programs_[static_cast<int>(search)][k <= kMostExactK ? k : kMostExactK + bits];
  const ServedProgram* program = kept.load();
  if (program != nullptr) return *program;
  auto made = std::make_unique<ServedProgram>(
      SearchingFor(k <= kMostExactK ? k : int64_t{1} << bits, catalog_.program),
      BoundaryOfSearch(search), scope_);
  // Another thread may have made one meanwhile.
  return kept.compare_exchange_strong(program, made.get()) ? *made.release() : *program;
}

Tensor ServedRecommender::VectorsOf(const std::vector<Candidate>& candidates) const {
  if (candidates.empty()) return item_vectors_;
  const Matrix<const float> all = item_vectors_.matrix<const float>();
  Tensor vectors(CPUPlace(), DType::kFloat32, {std::ssize(candidates), all.width});
  for (float* out = vectors.data<float>(); const Candidate& candidate : candidates) {
    Require(0 <= candidate.number && candidate.number < all.rows, "there is no such item");
    out = std::copy_n(all.row(candidate.number), all.width, out);
  }
  return vectors;
}

LoDTensor ServedRecommender::ExcludedItems(Search search, const std::vector<int64_t>& keys,
                                           const std::vector<Candidate>& candidates) const {
  std::vector<int64_t> numbers, offsets = {0};
  const auto exclude = [&](int64_t number) {
    if (candidates.empty()) return numbers.push_back(number);
    const auto found = std::ranges::lower_bound(candidates, number, {}, &Candidate::number);
    if (found != candidates.end() && found->number == number)
      numbers.push_back(found - candidates.begin());
  };
  for (const int64_t key : keys) {
    if (search == Search::kRecommend) {
      std::ranges::for_each(catalog_.ItemsOf(key), exclude);
    } else {
      exclude(catalog_.NumberOf(key));
    }
    offsets.push_back(std::ssize(numbers));
  }
  return {AsColumn(numbers), LoD({std::move(offsets)})};
}

}  // namespace sparsefluid::serving
