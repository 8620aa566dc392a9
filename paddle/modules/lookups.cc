#include "paddle/modules/lookups.h"

#include <algorithm>
#include <shared_mutex>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "paddle/distributed/lookups.h"
#include "paddle/framework/runtime/finite.h"
#include "paddle/framework/runtime/step.h"
#include "paddle/platform/fork_barrier.h"
#include "paddle/table/many/together.h"
#include "paddle/table/table.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::modules {
namespace {

// Hands out consecutive pieces of one allocation.
class Pieces {
 public:
  Pieces(Place place, DType dtype, int64_t size) : whole_(place, dtype, {size}) {}

  Tensor Take(int64_t size) {
    const int64_t first = std::exchange(used_, used_ + size);
    return whole_.SliceRows(first, used_);
  }

 private:
  Tensor whole_;
  int64_t used_ = 0;
};

// The lookups of both types, for one call of each type's kernel.
class PendingReads {
 public:
  void Add(const StoredRows& table, const TableSpec& spec, const FoundBatch& batch,
           Span<const int64_t> positions, StridedRows result) {
    const auto add = [&]<class T>(std::vector<kernels::TableLookup<T>>& lookups) {
      const T* const weights = batch.weights.defined() ? batch.weights.data<T>() : nullptr;
      lookups.push_back({table.As<T>(),
                         {positions, batch.bags(), 0, static_cast<T*>(result.data), weights},
                         result.stride});
    };
    spec.dtype == DType::kFloat32 ? add(singles_) : add(doubles_);
  }

  void Run(const kernels::Backend& backend) const {
    if (!singles_.empty()) backend.float32.many->LookUp(SpanOf(singles_));
    if (!doubles_.empty()) backend.float64.many->LookUp(SpanOf(doubles_));
  }

 private:
  std::vector<kernels::TableLookup<float>> singles_;
  std::vector<kernels::TableLookup<double>> doubles_;
};

}  // namespace

std::optional<Lookups> Lookups::Of(Place place, Span<const GivenBatch> given) {
  Lookups lookups(place);
  lookups.batches_.resize(given.size);
  std::vector<int64_t> key_counts;
  for (const GivenBatch& batch : given) {
    lookups.entries_.push_back({batch.table->spec().dtype, batch.table->spec().width});
    key_counts.push_back(batch.keys.size);
  }
  if (!lookups.CopyOffsets(given, key_counts)) return std::nullopt;
  lookups.GroupIntoCalls(given);
  lookups.CopyKeys(given, key_counts);
  lookups.CopyWeights<float>(given);
  lookups.CopyWeights<double>(given);
  return lookups;
}

void Lookups::GroupIntoCalls(Span<const GivenBatch> given) {
  std::unordered_map<const Store*, size_t> latest;
  calls_.reserve(given.size);
  for (int64_t i = 0; i < given.size; ++i) {
    const auto kind_of = [](const auto& it) {
      return std::tuple(it.grows, it.padding.enabled, it.padding.id);
    };
    size_t& call = latest.try_emplace(given[i].table.get(), calls_.size()).first->second;
    if (call == calls_.size() || kind_of(calls_[call]) != kind_of(given[i])) {
      call = calls_.size();
      calls_.push_back({given[i].table, given[i].grows, given[i].padding});
    }
    calls_[call].batches.push_back(i);
  }
}

bool Lookups::CopyOffsets(Span<const GivenBatch> given, std::vector<int64_t>& key_counts) {
  std::vector<int64_t> pooled;
  int64_t total = 0;
  for (int64_t i = 0; i < given.size; ++i) {
    if (given[i].pooling == kernels::Pooling::kNone) continue;
    pooled.push_back(i);
    total += given[i].offsets.bags + 1;
  }
  if (pooled.empty()) return true;
  Pieces memory(place_, DType::kInt64, total);
  std::vector<kernels::OffsetCopy> copies;
  for (const int64_t i : pooled) {
    batches_[i].pooling = given[i].pooling;
    batches_[i].offsets = memory.Take(given[i].offsets.bags + 1);
    copies.push_back({given[i].offsets, batches_[i].offsets.data<int64_t>()});
  }
  std::vector<kernels::BagSizes> sizes(pooled.size());
  kernels::BackendFor(place_).many_keys->CopyOffsets(SpanOf(copies), sizes.data());
  for (size_t k = 0; k < pooled.size(); ++k) {
    key_counts[pooled[k]] = sizes[k].keys;
    batches_[pooled[k]].longest_bag = sizes[k].longest;
  }
  return std::ranges::all_of(sizes, &kernels::BagSizes::are_valid);
}

void Lookups::CopyKeys(Span<const GivenBatch> given, const std::vector<int64_t>& key_counts) {
  int64_t total = 0;
  for (const int64_t count : key_counts) total += count;
  Pieces memory(place_, DType::kInt64, total);
  std::vector<kernels::IdCopy> copies;
  for (Call& call : calls_) {
    for (const int64_t i : call.batches) {
      batches_[i].keys = memory.Take(key_counts[i]);
      copies.push_back({given[i].keys.Slice(0, key_counts[i]), batches_[i].keys.data<int64_t>()});
      call.keys.size += key_counts[i];
    }
    call.keys.data = Items(batches_[call.batches[0]].keys).data;
  }
  kernels::BackendFor(place_).many_keys->CopyIds(SpanOf(copies));
}

template <class T>
void Lookups::CopyWeights(Span<const GivenBatch> given) {
  std::vector<kernels::RowCopy<T>> copies;
  for (int64_t i = 0; i < given.size; ++i) {
    if (given[i].weights == nullptr || dtype(i) != DTypeOf<T>()) continue;
    batches_[i].weights = Tensor(place_, dtype(i), {batches_[i].keys.numel(), 1});
    copies.push_back({static_cast<const T*>(given[i].weights), 1, batches_[i].weights.matrix<T>()});
  }
  if (!copies.empty()) kernels::BackendFor(place_).of<T>().many->CopyRows(SpanOf(copies), 0, {});
}

bool Lookups::HasKeysOf(const Lookups& other) const {
  const auto is_same_call = [](const Call& a, const Call& b) { return a.table == b.table; };
  const auto keys_of = [](const FoundBatch& batch) { return batch.keys.ToVector<int64_t>(); };
  return std::ranges::equal(calls_, other.calls_, is_same_call) &&
         std::ranges::equal(batches_, other.batches_, {}, keys_of, keys_of);
}

void Lookups::StopGrowing() {
  for (Call& call : calls_) call.grows = false;
}

void Lookups::Read(Span<const StridedRows> results) {
  std::vector<std::shared_ptr<Table>> growing;
  std::vector<TableSearch> searches;
  searches.reserve(calls_.size());
  for (const Call& call : calls_) {
    TableSearch& search =
        searches.emplace_back(TableSearch{call.table.get(), call.keys, call.padding});
    const std::optional<Uniform> initializer = InitializerOf(*call.table, call.grows && !was_read_);
    if (!initializer) continue;
    growing.push_back(Table::Of(call.table));
    Insertion& insertion = search.insertion.emplace(Insertion{{}, *initializer});
    for (const int64_t i : call.batches) insertion.lengths.push_back(batches_[i].keys.numel());
  }

  const std::shared_lock no_fork(ForkBarrier::Get());
  const StepLock lock(std::move(growing));
  // The layouts are read first, since a stale one only causes a second search.
  for (size_t k = 0; !was_read_ && k < calls_.size(); ++k) {
    const uint64_t layout = calls_[k].table->layout();
    for (const int64_t i : calls_[k].batches) batches_[i].layout = layout;
  }
  FindTogether(place_, SpanOf(searches), [&](Span<const SearchResult> all) {
    PendingReads reads;
    for (const auto& [number, found] : all) {
      const Call& call = calls_[number];
      for (int64_t end = 0; const int64_t i : call.batches) {
        FoundBatch& batch = batches_[i];
        const int64_t first = std::exchange(end, end + batch.keys.numel());
        const Span<int64_t> positions = found->positions().span<int64_t>().Slice(first, end);
        if (was_read_) {
          batch.BlankMissing(positions.data);
        } else {
          batch.slots = found->slots().SliceRows(first, end);
          batch.may_lack_rows = found->may_lack_keys() || call.padding.enabled;
        }
        reads.Add(found->rows(), call.table->spec(), batch, positions, results[i]);
      }
    }
    reads.Run(kernels::BackendFor(place_));
  });
  if (!was_read_) was_read_ = true;  // Later calls write nothing, since they may run at once.
}

std::vector<Part> Lookups::Gradients(Span<const std::optional<StridedRows>> of_results) const {
  std::vector<Part> parts(size());
  CopyGradients<float>(of_results, parts);
  CopyGradients<double>(of_results, parts);
  return parts;
}

// A copy, since a gradient must last until the step, and may be the caller's own tensor. It is
// screened now, while it is in the cache.
template <class T>
void Lookups::CopyGradients(Span<const std::optional<StridedRows>> of_results,
                            std::vector<Part>& parts) const {
  constexpr int64_t kLine = 64 / sizeof(T);
  const auto is_wanted = [&](int64_t i) { return of_results[i] && dtype(i) == DTypeOf<T>(); };
  const auto room_for = [&](int64_t i) { return RoundUp(result_rows(i) * width(i), kLine); };
  std::vector<int64_t> wanted;
  int64_t total = 0;
  for (int64_t i = 0; i < size(); ++i) {
    if (is_wanted(i)) total += room_for(wanted.emplace_back(i));
  }
  if (wanted.empty()) return;

  Pieces memory(place_, DTypeOf<T>(), total);
  std::vector<std::shared_ptr<GradientPart>> made;
  std::vector<kernels::RowCopy<T>> copies;
  for (const int64_t i : wanted) {
    const FoundBatch& batch = batches_[i];
    const Dims dims{result_rows(i), width(i)};
    const Tensor rows = memory.Take(room_for(i)).SliceRows(0, dims.numel()).Reshaped(dims);
    parts[i] = made.emplace_back(std::make_shared<GradientPart>(GradientPart{batch, rows}));
    copies.push_back({static_cast<const T*>(of_results[i]->data), of_results[i]->stride,
                      rows.matrix<T>(), batch.bags()});
    if (batch.weights.defined())
      copies.push_back({batch.weights.data<T>(), 1, batch.weights.matrix<T>()});
  }
  Step step(place_);
  kernels::BackendFor(place_).of<T>().many->CopyRows(SpanOf(copies), SafeMagnitude<T>(),
                                                     step.Watch({}));
  try {
    step.ThrowIfFaulted();
  } catch (const SuspectNumber&) {
    return;  // The step will look closer.
  }
  for (const std::shared_ptr<GradientPart>& part : made) part->is_screened = true;
}

}  // namespace sparsefluid::modules
