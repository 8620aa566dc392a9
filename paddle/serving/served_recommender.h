// One version of a model that recommends: its recipe turns ids into keys, and its program finds the
// best items for those.
#pragma once

#include <array>
#include <atomic>

#include "paddle/data/recipe.h"
#include "paddle/executor/served_program.h"
#include "paddle/serving/catalog.h"

namespace sparsefluid::serving {

// It never changes, so any number of threads may share one. A call runs on its caller's thread.
class ServedRecommender {
 public:
  // The best items that a user lacks, or the nearest other items to an item.
  enum class Search { kRecommend, kSimilar };

  // It is given the position of a key among those asked about, and one of its items.
  using Visit = FunctionRef<void(int64_t asked, std::string_view item, float score)>;

  // An item of the catalog, and the id by which to call it.
  struct Candidate {
    int64_t number;
    std::string_view id;
  };

  static constexpr int64_t kMostK = 10'000;

  // The scope has the program's variables, and nothing may change it from now on.
  ServedRecommender(const Recipe& recipe, Catalog catalog, std::shared_ptr<const Scope> scope);
  ServedRecommender(const ServedRecommender&) = delete;
  ServedRecommender& operator=(const ServedRecommender&) = delete;
  ~ServedRecommender();

  const Catalog& catalog() const { return catalog_; }
  // Gives the keys of the ids that the search takes.
  const IdFeature& feature(Search search) const { return features_[static_cast<int>(search)]; }
  // float32 [items, any width], in the order of the items' keys.
  const Tensor& item_vectors() const { return item_vectors_; }

  // Visits up to k items for each key in turn, the best first. Returns how many of the keys the
  // model does not know. Any candidates are the only items to choose among. Of those with one
  // number, the first counts.
  int64_t Find(Search search, const std::vector<int64_t>& keys, int64_t k, Visit visit,
               std::vector<Candidate> candidates = {}) const;

 private:
  // Each k up to this has a program of its own. A larger one is rounded up to a power of two.
  static constexpr int64_t kMostExactK = 40;
  using ProgramsByK = std::array<std::atomic<const ServedProgram*>, kMostExactK + 16>;

  Tensor ComputeItemVectors() const;
  const ServedProgram& ProgramFor(Search search, int64_t k) const;
  // Both take distinct candidates in the order of their numbers, or none for all items.
  Tensor VectorsOf(const std::vector<Candidate>& candidates) const;
  LoDTensor ExcludedItems(Search search, const std::vector<int64_t>& keys,
                          const std::vector<Candidate>& candidates) const;

  Catalog catalog_;
  std::array<IdFeature, 2> features_;
  std::shared_ptr<const Scope> scope_;
  Tensor item_vectors_;
  mutable std::array<ProgramsByK, 2> programs_ = {};  // Each is made when it is first needed.
};

}  // namespace sparsefluid::serving
