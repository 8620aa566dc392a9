// One version of a model from `sparsefluid train`: its recipe turns raw cells into feeds, and its
// program turns those into scores.
#pragma once

#include <list>
#include <mutex>
#include <span>

#include "paddle/data/features_by_name.h"
#include "paddle/data/feed_buffer.h"
#include "paddle/io/compact/version.h"
#include "paddle/serving/request_program.h"

namespace sparsefluid::serving {

inline constexpr char kRecipeFile[] = "recipe.json";

// One call's cells, what was noticed in them, and its scratch. A thread reuses its own, so that a
// steady call allocates nothing.
struct Request : data::RequestCells {
  struct Tally {
    int64_t ids = 0, unknown = 0;  // Neither counts numbers or missing cells.
    int64_t filled_rows = 0;       // Those whose cell is not missing.
  };

  // With no cells yet.
  static Request& OfThisThread(const Recipe& recipe);

  // Marks the columns that it has so far as having one cell, which all rows share.
  void ShareColumns();
  Tally total() const;

  std::vector<Tally> tallies;  // For each of the recipe's columns.
  std::vector<char> shared_feeds;
  data::FeedBuffer feeds;
  RequestProgram::Memory memory;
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
  int64_t heads() const { return std::ssize(reader_.label_columns()); }
  // The names of the labels. A row has a score for each, in this order.
  const std::vector<std::string>& labels() const { return labels_; }

  // A cell that cannot be read is only remarked on. Throws if a block of the table is damaged.
  void Score(Request& request, std::span<double> scores) const;

 private:
  using SharedProgram = std::shared_ptr<const RequestProgram>;

  Model LoadProgram() const;
  // Returns null if the request shares no bag, and so needs `program_`.
  SharedProgram ProgramWithSharedBags(Request& request) const;
  void Tally(Request& request, size_t feed, const LoDTensor& keys, Span<const int64_t> slots,
             bool is_first) const;

  compact::Version::Shared version_;
  data::SampleReader reader_;
  data::FeaturesByName features_;
  std::vector<std::string> labels_;
  std::vector<data::FeedName> feed_names_;
  std::shared_ptr<Scope> scope_ = std::make_shared<Scope>();
  Model model_;
  RequestProgram program_;
  int64_t rows_in_tile_;  // That are scored together.

  mutable std::mutex sharing_mutex_;  // Guards the next.
  mutable std::list<std::pair<std::vector<char>, SharedProgram>> by_shared_feeds_;
};

}  // namespace sparsefluid::serving
