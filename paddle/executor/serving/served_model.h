// One version of a model from `sparsefluid train`, from raw cells to scores.
#pragma once

#include <span>

#include "paddle/data/features_by_name.h"
#include "paddle/executor/serving/blended_buckets.h"
#include "paddle/executor/serving/click_network.h"

namespace sparsefluid::serving {

inline constexpr char kRecipeFile[] = "recipe.json";
inline constexpr char kTableName[] = "weights.ids";

// One call's cells, what was noticed in them, and its scratch. A thread reuses its own, so that a
// steady call allocates nothing.
struct Request {
  struct Tally {
    int64_t ids = 0, unknown = 0;  // Neither counts numbers or missing cells.
  };

  // With no cells yet.
  static Request& OfThisThread(const Recipe& recipe);

  // Marks the columns that it has so far as having one cell, which all rows share.
  void ShareColumns();
  Tally total() const;

  // These three have an entry for each of the recipe's columns.
  data::Columns columns;
  std::vector<char> is_shared;
  std::vector<Tally> tallies;
  data::Remarks remarks;

  std::vector<int64_t> keys, shared_keys, cross_keys;
  std::vector<Span<const int64_t>> keys_by_field;  // A shared field has one.
  std::vector<const std::byte*> rows;
  std::vector<double> numbers;
  std::vector<float> shared, samples, items;
  data::Bag bag;
  ClickNetwork::Scratch network;
};

// It never changes, so any number of threads may share one.
class ServedModel {
 public:
  explicit ServedModel(compact::Version::Shared version);
  ServedModel(const ServedModel&) = delete;
  ServedModel& operator=(const ServedModel&) = delete;

  const compact::Version::Shared& version() const { return version_; }
  const Recipe& recipe() const { return reader_.recipe(); }
  const data::FeaturesByName& features() const { return features_; }
  int64_t heads() const { return network_.heads(); }
  // The names of the labels. A row has a score for each, in this order.
  const std::vector<std::string>& labels() const { return labels_; }
  // Whether a caller's cells, and the scores, mean the same for both.
  bool ReadsAs(const ServedModel& other) const;

  // A cell that cannot be read is only remarked on. Throws if a block of the table is damaged.
  void Score(Request& request, std::span<double> scores) const;

 private:
  // These fill the fields of the shared columns, or those of the others, from the row `first` on.
  void FillSingles(Request& request, bool is_shared, int64_t first, Matrix<float> samples) const;
  void FillBags(Request& request, bool is_shared, int64_t first, Matrix<float> samples) const;
  // After FillSingles, whose keys it uses.
  void FillCrosses(Request& request, Matrix<float> samples) const;
  void PoolBag(Request& request, int64_t column, float* pooled, float* within_bags) const;

  compact::Version::Shared version_;
  data::SampleReader reader_;
  data::FeaturesByName features_;
  const compact::VersionTable& table_;
  BlendedBuckets blended_;
  std::vector<std::string> labels_;
  std::vector<int64_t> singles_;  // The columns of ids and of numbers.
  int64_t width_, key_count_, fields_;
  ClickNetwork network_;
};

}  // namespace sparsefluid::serving
