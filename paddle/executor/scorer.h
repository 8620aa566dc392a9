// Serves a model's folder on the CPU. `Score` takes raw values, for a model from `sparsefluid
// train`. `Run` takes feeds, for any other program that was published or saved for inference.
//
// Any number of threads may share one. A call runs on its caller's thread, sees one version of the
// model, and never waits for an update. It allocates nothing once that thread has made a call of
// its size, unless it is given Arrow's lists or dictionaries.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/base/error.h"
#include "paddle/base/function_ref.h"
#include "paddle/data/arrow.h"
#include "paddle/tensor/lod_tensor.h"

namespace sparsefluid {

struct ScorerOptions {
  bool watch = false;   // Follow the folder, from a thread that does not survive a fork.
  bool verify = false;  // Check a compact model's blocks now, and not as each is first used.
};

class Scorer {
 public:
  // A feature whose text is the same in every row, and so is encoded and looked up once.
  struct SharedCell {
    std::string_view feature, text;
  };
  struct Report {
    int64_t version;      // That gave the scores.
    int64_t ids;          // A shared cell's count once. Numbers and missing cells do not count.
    int64_t unknown_ids;  // Those of them that have no row.
  };

  struct Feed {
    std::string_view name;
    LoDTensor value;  // On the host.
  };

  // Throws if the folder has no model that can be served. Load its custom ops first.
  explicit Scorer(const std::filesystem::path& folder, ScorerOptions options = {});
  Scorer(Scorer&&) noexcept;
  Scorer& operator=(Scorer&&) noexcept;
  ~Scorer();

  // The names of the columns that the model reads, or of a program's feeds. A version with others
  // is not served.
  const std::vector<std::string>& features() const;
  // The names of the columns that it predicts, or of a program's targets, in the results' order.
  const std::vector<std::string>& labels() const;

  // Both write the scores of one row after another, and throw for a cell that cannot be read or a
  // damaged block.

  // The text of one row after another, with a cell for each of `features()` that is not shared.
  Report Score(std::span<const std::string_view> cells, std::span<double> scores,
               std::span<const SharedCell> shared = {}) const;
  // A record batch, as Encoder takes it.
  Report Score(const ArrowSchema& schema, const ArrowArray& batch, std::span<double> scores,
               std::span<const SharedCell> shared = {}) const;

  // Both take each of a program's feeds once, in any order, and throw for a bad one.

  // Returns the targets, which belong to the caller.
  std::vector<LoDTensor> Run(const std::vector<Feed>& feeds) const;
  // Lends the targets to `use`, and so need not allocate. Returns the version that gave them.
  int64_t Run(std::span<const Feed> feeds, FunctionRef<void(Span<const LoDTensor>)> use) const;

  // Moves to the folder's newest good version, as `watch` does. Returns whether that is a new one.
  bool Refresh() const;
  int64_t version() const;
  // Why a newer version is not served, such as a missing or damaged delta. Empty if there is none.
  std::string problem() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace sparsefluid
