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

// Rows that never change, and that any number of threads may read: a compact model's.
class MappedRows {
 public:
  virtual ~MappedRows() = default;

  virtual int64_t size() const = 0;
  virtual int64_t width() const = 0;
  // On the host. Padding and absent keys get zeros and kNoSlot, and others their positions in
  // `keys`.
  virtual void Read(Span<const int64_t> keys, kernels::Padding padding, float* rows,
                    int64_t* positions) const = 0;
};

class Table final : public Store {
 public:
  Table(Place place, const TableSpec& spec);
  // Throws if a key repeats.
  Table(Place place, const SelectedRows& content);
  // Such a table can only be looked up, and any other call throws. Its rows stay on the host.
  Table(Place place, std::shared_ptr<const MappedRows> rows);
  ~Table() override;

  bool is_mapped() const { return mapped_ != nullptr; }

  // These three take no lock.
  const TableSpec& spec() const override;
  Place place() const;
  int64_t height() const;

  int64_t size() const;
  uint64_t layout() const override;
  void MoveTo(Place place);
  // The one part of the spec that can change. The caller must not hold a StepLock.
  void SetInitializer(const Uniform& uniform, const std::optional<PortableNormal>& normal);

  using Store::Find;
  PinnedRows Find(Span<const int64_t> keys, kernels::Padding padding, Wanted wanted) const override;
  PinnedRows FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                          const Insertion& insertion) override;
  void PrepareUpdate(const std::vector<Span<const int64_t>>& slots,
                     const std::vector<std::string>& states) override;
  PinnedUpdate PinForUpdate(const std::vector<Span<const int64_t>>& slots,
                            const std::vector<std::string>& states, double initial_state) override;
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
  TableContents& contents() const;

 private:
  FoundKeys FindMapped(Span<const int64_t> keys, kernels::Padding padding) const;

  std::unique_ptr<TableContents> contents_;
  std::shared_ptr<const MappedRows> mapped_;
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
