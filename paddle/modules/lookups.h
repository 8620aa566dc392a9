// Lookups in whole growing tables that no program describes: one call of a PyTorch module or
// collection. Each phase is one loop or launch for all the tables.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "paddle/kernels/math/many_tables/batch_copies.h"
#include "paddle/modules/gradient.h"

namespace sparsefluid::modules {

// One lookup, in the caller's memory.
struct GivenBatch {
  std::shared_ptr<Store> table;
  bool grows = false;
  kernels::Padding padding = {};
  kernels::GivenIntegers keys = {};
  kernels::Pooling pooling = kernels::Pooling::kNone;
  kernels::GivenOffsets offsets =
      {};                         // These two are for pooling. Keys beyond the bags are ignored.
  const void* weights = nullptr;  // In the table's type.
};

// A result or its gradient, in the table's type. It may be some columns of a wider matrix.
struct StridedRows {
  void* data;
  int64_t stride;  // In numbers.
};

// The place must be the current one in every call. After the first Read, threads may share it.
class Lookups {
 public:
  // Copies the batches, and changes no table. Returns nothing if some offsets are not valid. On
  // CUDA it waits to learn that.
  static std::optional<Lookups> Of(Place place, Span<const GivenBatch> given);

  Place place() const { return place_; }
  int64_t size() const { return std::ssize(batches_); }
  DType dtype(int64_t i) const { return entries_[i].dtype; }
  int64_t width(int64_t i) const { return entries_[i].width; }
  int64_t result_rows(int64_t i) const { return batches_[i].result_rows(); }

  bool HasKeysOf(const Lookups& other) const;  // In the same tables.
  void StopGrowing();

  // Writes each result. If it throws, no table has changed. A later call adds and counts no key,
  // and reads zeros wherever the first did. The caller must not hold a StepLock.
  void Read(Span<const StridedRows> results);

  // Copies the results' gradients. A result that has none gets a null part.
  std::vector<Part> Gradients(Span<const std::optional<StridedRows>> of_results) const;

 private:
  // Lookups in one table that are searched for together, and so keep their order.
  struct Call {
    std::shared_ptr<Store> table;
    bool grows;
    kernels::Padding padding;
    std::vector<int64_t> batches = {};
    Span<const int64_t> keys = {};
  };
  struct Entry {
    DType dtype;
    int64_t width;
  };

  explicit Lookups(Place place) : place_(place) {}
  void GroupIntoCalls(Span<const GivenBatch> given);
  bool CopyOffsets(Span<const GivenBatch> given, std::vector<int64_t>& key_counts);
  void CopyKeys(Span<const GivenBatch> given, const std::vector<int64_t>& key_counts);
  template <class T>
  void CopyWeights(Span<const GivenBatch> given);
  template <class T>
  void CopyGradients(Span<const std::optional<StridedRows>> of_results,
                     std::vector<Part>& parts) const;

  Place place_;
  std::vector<Call> calls_;
  std::vector<FoundBatch> batches_;
  std::vector<Entry> entries_;
  bool was_read_ = false;
};

}  // namespace sparsefluid::modules
