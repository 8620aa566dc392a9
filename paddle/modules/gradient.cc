#include "paddle/modules/gradient.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "paddle/platform/tasks.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::modules {
namespace {

constexpr int64_t kPassesBetweenMerges = 16;

template <class From, class To>
Tensor Cast(const Tensor& numbers) {
  const std::vector<From> given = numbers.ToVector<From>();
  return Tensor::FromVector(std::vector<To>(given.begin(), given.end()), numbers.dims());
}

GradientPart PartWithoutKeys(Place place, const TableSpec& spec) {
  const Tensor no_slot = Tensor::FromVector<int64_t>({kernels::kNoSlot}).CopyTo(place);
  return {{no_slot, no_slot, 0, /*may_lack_rows=*/true},
          Tensor::Zeros(place, spec.dtype, {1, spec.width})};
}

// Blanks the `numbers` of the keys that read as zeros, and returns the distinct ones that remain.
Tensor NumbersInUse(const std::vector<Part>& parts, const Tensor& numbers, int64_t distinct) {
  const IndexLists lists(numbers.place());
  for (int64_t* next = numbers.data<int64_t>(); const Part& part : parts) {
    part->batch.BlankMissing(std::exchange(next, next + part->batch.keys.numel()));
  }
  return lists.Distinct(lists.Within(numbers, 0, INT64_MAX),
                        static_cast<int>(std::bit_width<uint64_t>(distinct | 1)));
}

template <class T>
GradientPart MergedAs(Place place, const TableParts& gradient) {
  const auto& [table, parts] = gradient;
  const IndexLists lists(place);
  std::vector<Span<const int64_t>> each;
  for (const Part& part : parts) each.push_back(Items(part->batch.keys));
  const Tensor all = parts.size() == 1 ? parts[0]->batch.keys : lists.Join(each);
  const Tensor numbers = lists.New(all.numel());
  Tensor keys = lists.New(all.numel());
  keys = keys.SliceRows(
      0, lists->NumberDistinct(Items(all), {}, numbers.data<int64_t>(), keys.data<int64_t>()));
  const bool may_lack_rows =
      std::ranges::any_of(parts, [](const Part& part) { return part->batch.may_lack_rows; });
  const Tensor used = may_lack_rows ? NumbersInUse(parts, numbers, keys.numel()) : keys;
  if (used.numel() == 0) return PartWithoutKeys(place, table->spec());

  std::vector<kernels::SparseRows<T>> rows;
  for (int64_t end = 0; const Part& part : parts) {
    const int64_t first = std::exchange(end, end + part->batch.keys.numel());
    rows.push_back(part->RowsFor<T>(numbers.SliceRows(first, end)));
  }
  const Tensor sums(place, DTypeOf<T>(), {keys.numel(), table->spec().width});
  kernels::BackendFor(place).of<T>().merge->SumByRow(SpanOf(rows), sums.matrix<T>());
  if (used.numel() == keys.numel()) return {{keys}, sums};
  return {{lists.Take(keys, used)}, StoredRows(sums).Gather(Items(used))};
}

}  // namespace

kernels::Bags FoundBatch::bags() const {
  if (!offsets.defined()) return {};
  return {Items(offsets), pooling, longest_bag};
}

void FoundBatch::BlankMissing(int64_t* values) const {
  if (!may_lack_rows) return;
  const IndexLists lists(slots.place());
  const kernels::IsBetween<int64_t> is_missing{Items(slots).data, kernels::kNoSlot,
                                               kernels::kNoSlot};
  const Tensor missing = lists.Where(is_missing, 0, slots.numel());
  lists.Scatter(lists.Take(slots, missing), missing, values);
}

Part SuitedTo(const Store& table, Part part) {
  const Place place = table.place();
  const DType dtype = table.spec().dtype;
  if (part->rows.IsOn(place) && part->batch.keys.IsOn(place) && part->rows.dtype() == dtype)
    return part;
  GradientPart suited{part->batch, part->rows};
  FoundBatch& batch = suited.batch;
  for (Tensor* const numbers : {&suited.rows, &batch.weights}) {
    if (!numbers->defined() || numbers->dtype() == dtype) continue;
    *numbers =
        dtype == DType::kFloat32 ? Cast<double, float>(*numbers) : Cast<float, double>(*numbers);
  }
  for (Tensor* const tensor :
       {&suited.rows, &batch.keys, &batch.slots, &batch.offsets, &batch.weights}) {
    tensor->MoveTo(place);
  }
  return std::make_shared<const GradientPart>(std::move(suited));
}

std::vector<GradientPart> Merge(Place place, Span<const TableParts> gradients) {
  std::vector<GradientPart> merged(gradients.size);
  std::vector<int64_t> bytes;
  for (const auto& [table, parts] : gradients) {
    int64_t keys = 0;
    for (const Part& part : parts) keys += part->batch.keys.numel();
    bytes.push_back(keys * (table->spec().decoded_row_bytes() + 64));
  }
  const auto merge = [&](int64_t i) {
    const bool is_single = gradients[i].table->spec().dtype == DType::kFloat32;
    merged[i] = (is_single ? MergedAs<float> : MergedAs<double>)(place, gradients[i]);
  };
  if (place.is_cpu()) ForEachTask(SpanOf(bytes), TaskMemory::kLasting, merge);
  for (int64_t i = 0; !place.is_cpu() && i < gradients.size; ++i) merge(i);
  return merged;
}

// Waiting for as many keys as are merged keeps the cost linear if most are new.
bool AccumulatedGradient::IsDueForMerge(int64_t backward_pass) const {
  return backward_pass != latest_pass_ && unmerged_passes_ >= kPassesBetweenMerges &&
         unmerged_keys_ >= merged_keys_;
}

void AccumulatedGradient::Add(Part part, int64_t backward_pass) {
  if (is_zeroed_) Clear();
  if (std::exchange(latest_pass_, backward_pass) != backward_pass) {
    ++passes_;
    ++unmerged_passes_;
  }
  unmerged_keys_ += std::max({part->batch.keys.numel(), part->batch.result_rows(), int64_t{1}});
  parts_.push_back(std::move(part));
  is_merged_ = false;
}

void AccumulatedGradient::Replace(const std::vector<Part>& sources, Part merged) {
  const bool is_current = sources.empty()
                              ? is_zeroed_ && parts_.empty()
                              : parts_.size() >= sources.size() &&
                                    std::equal(sources.begin(), sources.end(), parts_.begin());
  if (!is_current) return;
  merged_keys_ = merged->batch.keys.numel();
  unmerged_keys_ = unmerged_passes_ = 0;
  const auto rest = parts_.erase(parts_.begin(), parts_.begin() + std::ssize(sources));
  parts_.insert(rest, std::move(merged));
  is_merged_ = parts_.size() == 1;
}

void AccumulatedGradient::Zero() {
  if (!exists()) return;
  parts_.clear();
  is_zeroed_ = true;
  is_merged_ = false;
}

void AccumulatedGradient::Clear() { *this = {}; }

}  // namespace sparsefluid::modules
