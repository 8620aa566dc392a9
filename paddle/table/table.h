// The growing table, in which every 64-bit value is a key. Its rows are in the memory of one place,
// or beyond a memory limit, in the tiers that row_storage.h describes.
//
// Every call takes the locks that it needs, except that some require a StepLock. There are two, and
// framework/scope_lock.h has their place in the order of all locks:
//   - The step mutex is held by whatever may move rows to other slots, for a whole training step.
//   - The row mutex is held for one call: shared to read, as a lookup that serves does, and
//     exclusive to write, as a lookup that may insert does, and any lookup in a tiered table.
//
// Users edit a table through handle.h. Checkpoints use snapshot.h, and Fluid's files fluid_view.h.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "paddle/table/store.h"
#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

class TableContents;

class Table final : public Store {
 public:
  Table(Place place, const TableSpec& spec);
  // Throws if a key repeats.
  Table(Place place, const SelectedRows& content);
  ~Table() override;
  // Returns the store as a Table, or null for null. Throws if it is a compact model's.
  static std::shared_ptr<Table> Of(const std::shared_ptr<Store>& store);

  const TableSpec& spec() const override;
  Place place() const override;
  int64_t height() const override;
  int64_t size() const override;
  uint64_t layout() const override;
  void MoveTo(Place place) override;
  // The one part of the spec that can change. The caller must not hold a StepLock.
  void SetInitializer(const Uniform& uniform, const std::optional<NormalRows>& normal);

  using Store::Find;
  PinnedRows Find(Span<const int64_t> keys, kernels::Padding padding, Wanted wanted) const override;
  PinnedRows FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                          const Insertion& insertion) override;
  void PrepareUpdate(const Slots& slots, const Names& states) override;
  void Scan(int64_t rows_each,
            FunctionRef<void(const Tensor&, const Tensor&)> visit) const override;

  // For one rank's part of a table.

  // Of the keys that it would evict first, in order: at most `count`, and at least one if it has a
  // key. Requires a StepLock.
  std::vector<Standing> FirstToEvict(int64_t count);
  // Evicts keys until `limit` remain. Requires a StepLock.
  void EvictBeyond(int64_t limit);
  // Forgets all keys outside those partitions, as if it had never had them. It is quick unless keys
  // have been assigned or loaded since the last call. The caller must not hold a StepLock.
  // Returns a digest of the keys that a handle has assigned since the last call, if there were any.
  std::optional<uint64_t> KeepPartitions(int64_t begin, int64_t end);

  // For the files of this folder, which alone include its header.
  TableContents& contents() const { return *contents_; }

 private:
  std::unique_ptr<TableContents> contents_;
};

// Holds the step mutex of some tables for one run, so that their keys stay in their slots. If an
// exception ends its life before FinishStep, it takes the run's lookups back.
class StepLock {
 public:
  explicit StepLock(std::vector<std::shared_ptr<Table>> tables);
  StepLock(const StepLock&) = delete;
  StepLock& operator=(const StepLock&) = delete;
  ~StepLock();

  // Counts a step in each table, and drops the keys that its policy says must go.
  void FinishStep() const;

 private:
  std::vector<std::shared_ptr<Table>> tables_;
  std::vector<std::unique_lock<std::mutex>> locks_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace sparsefluid
