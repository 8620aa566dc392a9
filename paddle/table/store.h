// All that an op can ask of a growing table: find or insert a batch of keys, read their rows, and
// scan. many/together.h updates rows. A store takes its own locks. `Table` is the store that
// trains, and `compact::MappedStore` is a compact model's, which cannot be changed.
//
// A slot is a key's number at present. The slots that a training step has found stay valid until
// that step ends. A position is where a row is while it is pinned; in a table that is all in
// memory, that is its slot. Arguments are on the store's place, which must be the current one.
#pragma once

#include <mutex>
#include <shared_mutex>
#include <string>
#include <variant>
#include <vector>

#include "paddle/base/function_ref.h"
#include "paddle/kernels/merge_kernels.h"
#include "paddle/platform/fair_lock.h"
#include "paddle/table/row_format.h"
#include "paddle/table/spec.h"

namespace sparsefluid {

// In a job, an owner gets each rank's distinct keys. This says what they stand for in the batch of
// all ranks together, so that admission and eviction act as in one process.
struct UseCounts {
  const int64_t* occurrences = nullptr;  // How often each key occurs there.
  const int64_t* last_seen = nullptr;    // At which position it last does.
  int64_t length = 0;                    // Of that batch.
};

struct Insertion {
  // The number of keys in each of the lookups that were joined. Whether a key has occurred often
  // enough to be admitted depends on which lookups came before.
  std::vector<int64_t> lengths;
  Uniform initializer;
  UseCounts use_counts = {};  // With just one lookup.
};

struct FoundKeys {
  Tensor slots, positions;
  bool may_lack_keys;
  StoredRows rows;
  Tensor copy = {};                   // If set, `rows` is a view of it.
  bool is_gathered = copy.defined();  // Whether `copy` has a row for each key in turn.
};

enum class Wanted { kRows, kOnlySlots };

// The rows of a batch of keys. While it lives, no other thread changes them.
class PinnedRows {
 public:
  using Lock = std::variant<std::shared_lock<FairLock>, std::unique_lock<FairLock>>;

  PinnedRows(Lock lock, FoundKeys found) : lock_(std::move(lock)), found_(std::move(found)) {}

  // One for each key: kNoSlot for padding, and for a key that has no row.
  const Tensor& slots() const { return found_.slots; }
  // Likewise, in `rows()`.
  const Tensor& positions() const { return found_.positions; }
  // False only if every key but padding is known to have a row. CUDA does not wait to find out.
  bool may_lack_keys() const { return found_.may_lack_keys; }
  const StoredRows& rows() const { return found_.rows; }
  // Each key's row or zeros, if the store has had to gather them already. Otherwise undefined.
  Tensor gathered() const { return found_.is_gathered ? found_.copy : Tensor(); }

 private:
  Lock lock_;
  FoundKeys found_;
};

class Store {
 public:
  using Slots = std::vector<Span<const int64_t>>;
  using Names = std::vector<std::string>;

  virtual ~Store() = default;

  // These three take no lock.
  virtual const TableSpec& spec() const = 0;
  virtual Place place() const = 0;
  virtual int64_t height() const = 0;

  virtual int64_t size() const = 0;
  virtual void MoveTo(Place place) = 0;
  // While this stays the same, the slots that earlier lookups found stay valid too.
  virtual uint64_t layout() const = 0;

  PinnedRows Find(Span<const int64_t> keys, kernels::Padding padding) const {
    return Find(keys, padding, Wanted::kRows);
  }
  virtual PinnedRows Find(Span<const int64_t> keys, kernels::Padding padding,
                          Wanted wanted) const = 0;
  // Missing keys that the table's policy admits get new rows first. Requires a StepLock.
  virtual PinnedRows FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                                  const Insertion& insertion) = 0;

  // Makes room for an update of those slots, so that a memory limit or a disk fails a step before
  // any of its updates. Requires a StepLock.
  virtual void PrepareUpdate(const Slots& slots, const Names& states) = 0;

  // Visits all keys and their rows, `rows_each` at a time. They may be on the host, and are valid
  // only during the visit, which may not use the store.
  virtual void Scan(int64_t rows_each,
                    FunctionRef<void(const Tensor& keys, const Tensor& rows)> visit) const = 0;
};

// Throws the error for any other use of a compact model's table than a lookup or a scan.
[[noreturn]] void FailAsReadOnly();

}  // namespace sparsefluid
