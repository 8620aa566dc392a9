// A table as its users see it. Any thread may use a handle while others train the table: a read
// waits for a kernel at most, and a change waits for the end of a step.
#pragma once

#include <memory>

#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

class Store;
class Table;

struct TableStats {
  int64_t keys;
  int64_t bytes;     // In use by rows, optimizer state, the index and the policies.
  int64_t inserted;  // This and the rest count from the table's creation.
  int64_t refused;   // Occurrences that read as zeros, being below `min_count`.
  int64_t evicted;
  int64_t erased;
  int64_t steps;
};

// Since the table was made. A table that has never exceeded its memory limit has only hits.
struct CacheStats {
  int64_t hits;      // Ids that lookups have asked for, less the misses.
  int64_t misses;    // Rows that they had to read back.
  int64_t resident;  // Keys whose rows are in memory on the table's place.
  int64_t spilled;
  int64_t bytes_read;
  int64_t bytes_written;
  int64_t spilled_bytes;  // That the spill file takes now.
};

// Keys are lists of int64, and tensors may be on any place. Results are copies, on the table's.
class TableHandle {
 public:
  // Throws if `table` is null, as it is for a variable that holds none.
  explicit TableHandle(std::shared_ptr<Table> table);
  // A compact model's store answers only size, width, dtype, height, Present, Contains and LookUp.
  explicit TableHandle(std::shared_ptr<Store> store);

  int64_t size() const;
  int64_t width() const;
  DType dtype() const;
  TableStats Stats() const;
  CacheStats Cache() const;

  // The positions of the keys that the table has.
  Tensor Present(const Tensor& keys) const;
  bool Contains(int64_t key) const;
  // An absent key reads as zeros. Nothing is added, counted or noted as used.
  Tensor LookUp(const Tensor& keys) const;
  // Those of the keys that the table has, with their rows.
  SelectedRows Find(const Tensor& keys) const;
  // How often each key has occurred, and how many steps had ended when it last did; 0 if it is
  // absent. They throw if the table's policy keeps no such numbers.
  Tensor Counts(const Tensor& keys) const;
  Tensor LastUses(const Tensor& keys) const;
  // Announces keys that will soon be looked up, so that the disk can start on their rows.
  void Prefetch(const Tensor& keys) const;

  // Adds keys or overwrites their rows, and leaves optimizer state as it is. The keys must differ.
  // They are admitted at once and count as used, so under `max_keys` older ones may go.
  void Assign(const Tensor& keys, const Tensor& rows) const;
  // Returns how many of the keys there were.
  int64_t Erase(const Tensor& keys) const;

  // Undoes the training lookups since the last step ended, for a caller whose step is several runs
  // and has failed. The keys that they added go, and their uses no longer count.
  void TakeBackStep() const;
  // Sets to zero the counts of the keys that have not yet reached `min_count`.
  void ForgetWaiting() const;
  void DropOptimizerState() const;
  // Spills all rows of a table that has exceeded its memory limit.
  void EmptyCache() const;

  // The whole content, in one order. Beyond a memory limit, Keys are on the host.
  Tensor Keys() const;
  // Throws if the table has spilled more rows than the host could hold. The next two call it.
  void RequireRoomForRows() const;
  Tensor Rows() const;
  SelectedRows Content() const;
  void ReplaceKeys(const Tensor& keys) const;
  void ReplaceRows(const Tensor& rows) const;
  int64_t height() const;
  void SetHeight(int64_t height) const;

 private:
  template <class Use>
  auto Reading(Use use) const;
  template <class Use>
  auto Changing(Use use) const;

  std::shared_ptr<Store> store_;
};

}  // namespace sparsefluid
