// Recommends items with a model from `sparsefluid train --task retrieval`, or a compact one, on the
// CPU.
//
// Any number of threads may share one. A call runs on its caller's thread, sees one version of the
// model, and never waits for an update.
#pragma once

#include "paddle/executor/scorer.h"

namespace sparsefluid {

class Recommender {
 public:
  struct Item {
    std::string id;
    float score;
  };
  struct Found {
    std::vector<Item> items;  // The best comes first.
    int64_t version;          // Of the model that found them.
    bool is_known;            // Whether that has the id that was asked about.
  };

  // Throws if the folder has no model that recommends.
  explicit Recommender(const std::filesystem::path& folder, ScorerOptions options = {});
  Recommender(Recommender&&) noexcept;
  Recommender& operator=(Recommender&&) noexcept;
  ~Recommender();

  // Both take an id as the text of its cell. They throw for one that cannot be read, for a k that
  // is not from 1 to 10,000, and for a damaged block.

  // Finds up to k items that the user did not have in training. An unknown user gets popular ones.
  Found Recommend(std::string_view user, int64_t k = 20) const;
  // Finds the k other items that are nearest by the cosine. An unknown item has none.
  Found Similar(std::string_view item, int64_t k = 20) const;

  // Moves to the folder's newest good version, as `watch` does. Returns whether that is a new one.
  bool Refresh() const;
  int64_t version() const;
  // Returns why a newer version is not served, or nothing if there is none.
  std::string problem() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace sparsefluid
