#include "paddle/framework/table.h"

#include <glog/logging.h>

#include <utility>

namespace sparsefluid {
namespace {

constexpr int64_t kMaxWidth = 1 << 24;

Tensor SlotRangeOn(Place place, int64_t begin, int64_t end) {
  return Tensor::FromVector<int64_t>({begin, end}).CopyTo(place);
}

kernels::SlotRange* AsSlotRange(const Tensor& tensor) {
  return reinterpret_cast<kernels::SlotRange*>(tensor.raw());
}

int64_t WidthOf(const Tensor& value) {
  Require(value.dims().rank() == 2, "a table needs a value of shape [rows, width], not ",
          value.dims());
  return value.dims()[1];
}

[[noreturn]] void FailOnRepeat(const Tensor& keys, const Tensor& slots) {
  const std::vector<int64_t> slot_of = slots.ToVector<int64_t>();
  int64_t i = 0;
  while (slot_of[i] == i) ++i;
  Fail("the keys of a table must differ, but ", keys.ToVector<int64_t>()[i], " is at positions ",
       slot_of[i], " and ", i);
}

}  // namespace

Table::Table(Place place, DType dtype, int64_t width, Uniform initializer)
    : place_(place),
      dtype_(dtype),
      width_(width),
      initializer_(initializer),
      rows_(GrowingMemory::On(place)) {
  Require(IsFloat(dtype), "a table holds float32 or float64, not ", dtype);
  Require(width > 0 && width <= kMaxWidth, "a table's width must be from 1 to ", kMaxWidth,
          ", not ", width);
  Reindex({});
}

Table::Table(Place place, const SelectedRows& content, Uniform initializer)
    : Table(place, content.value.dtype(), WidthOf(content.value), initializer) {
  height_ = content.height;
  Reindex(content.rows);
  ReplaceRows(content.value);
}

int64_t Table::size() const { return ReadBack(place_, AsSlotRange(latest_)).end; }

void Table::FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                         const Uniform& initializer, int64_t* slots) {
  const int64_t absent = index_->Find(keys, padding, slots);
  if (absent == 0) return;
  MakeRoomFor(absent);
  const int64_t added =
      index_->Insert(keys, padding, slots, keys_->as<int64_t>(), AsSlotRange(latest_));
  size_bound_ += added;
  spare_until_ = 0;
  Draw(*rows_, initializer, latest_, added);
  for (const auto& [name, state] : states_) {
    Draw(*state.memory, {state.initial, state.initial}, latest_, added);
  }
}

RawRows Table::State(const std::string& name, double initial) {
  auto found = states_.find(name);
  if (found == states_.end()) {
    auto memory = GrowingMemory::On(place_);
    memory->Reserve(capacity_ * row_bytes());
    Draw(*memory, {initial, initial}, SlotRangeOn(place_, 0, size_bound_), size_bound_);
    found = states_.emplace(name, StateColumn{std::move(memory), initial}).first;
  }
  return RowsOf(*found->second.memory);
}

Tensor Table::CopyKeys() const {
  return Tensor::Borrow(nullptr, keys_->data(), place_, DType::kInt64, {size()}).CopyTo(place_);
}

Tensor Table::CopyRows() const {
  return Tensor::Borrow(nullptr, rows_->data(), place_, dtype_, {size(), width_}).CopyTo(place_);
}

void Table::ReplaceKeys(Tensor keys) {
  const PlaceGuard guard(place_);
  const int64_t filled = std::max(size(), spare_until_);
  Reindex(std::move(keys));
  states_.clear();
  spare_until_ = 0;
  if (filled >= size_bound_) return;
  Draw(*rows_, initializer_, SlotRangeOn(place_, filled, size_bound_), size_bound_ - filled);
}

void Table::ReplaceRows(const Tensor& values) {
  Require(values.dtype() == dtype_ && WidthOf(values) == width_, "this table holds ", dtype_,
          " rows of width ", width_, ", not ", values.dtype(), " of shape ", values.dims());
  Require(values.dims()[0] >= size(), "this table has ", size(), " keys, but the value has only ",
          values.dims()[0], " rows; to shrink it, set its keys first");
  ReserveSlots(values.dims()[0]);
  CopyBytes(place_, rows_->data(), values.place(), values.raw(), values.bytes());
  spare_until_ = values.dims()[0];
}

void Table::MoveTo(Place place) {
  if (place == place_) return;
  Table moved(place, dtype_, width_, initializer_);
  const int64_t count = size();
  moved.Reindex(CopyKeys());
  const PlaceGuard guard(place);
  CopyBytes(place, moved.rows_->data(), place_, rows_->data(), count * row_bytes());
  for (const auto& [name, state] : states_) {
    CopyBytes(place, moved.State(name, state.initial).data, place_, state.memory->data(),
              count * row_bytes());
  }
  place_ = place;
  index_ = std::move(moved.index_);
  keys_ = std::move(moved.keys_);
  rows_ = std::move(moved.rows_);
  states_ = std::move(moved.states_);
  latest_ = moved.latest_;
  size_bound_ = count;
  capacity_ = moved.capacity_;
  spare_until_ = 0;
}

RawRows Table::RowsOf(const GrowingMemory& column) const {
  return {column.data(), size_bound_, row_bytes()};
}

void Table::ReserveSlots(int64_t count) {
  if (count <= capacity_) return;
  Require(count <= kernels::KeyIndex::kMaxKeys, "a table holds at most ",
          kernels::KeyIndex::kMaxKeys, " keys in one process");
  VLOG(1) << "a table of width " << width_ << " grows to " << count << " slots";
  keys_->Reserve(count * int64_t{sizeof(int64_t)});
  rows_->Reserve(count * row_bytes());
  for (const auto& [name, state] : states_) state.memory->Reserve(count * row_bytes());
  capacity_ = count;
}

void Table::MakeRoomFor(int64_t more) {
  if (size_bound_ + more > capacity_) {
    size_bound_ = size();
    // Room for a few batches, so that CUDA seldom has to wait for the true size.
    const int64_t needed = size_bound_ + more;
    const int64_t ample = std::min(needed + needed / 8 + 3 * more, kernels::KeyIndex::kMaxKeys);
    if (needed + more > capacity_) ReserveSlots(std::max(needed, ample));
  }
  index_->Reserve(size_bound_ + more);
}

void Table::Draw(const GrowingMemory& column, const Uniform& distribution, const Tensor& slot_range,
                 int64_t at_most) const {
  const auto draw = [&]<class T>(const kernels::FloatKernels<T>& math) {
    const kernels::DrawNewSlots<T> task{distribution, AsSlotRange(slot_range), keys_->as<int64_t>(),
                                        Matrix<T>{column.as<T>(), capacity_, width_}};
    math.dense->ForEachRow(task, at_most, width_);
  };
  const kernels::Backend& backend = kernels::BackendFor(place_);
  dtype_ == DType::kFloat32 ? draw(backend.float32) : draw(backend.float64);
}

void Table::Reindex(Tensor keys) {
  const PlaceGuard guard(place_);
  const int64_t count = keys.numel();
  auto index = kernels::BackendFor(place_).new_key_index();
  auto key_by_slot = GrowingMemory::On(place_);
  const Tensor latest = SlotRangeOn(place_, 0, 0);
  if (count > 0) {
    ReserveSlots(count);
    keys.MoveTo(place_);
    index->Reserve(count);
    const Tensor slots(place_, DType::kInt64, {count});
    key_by_slot->Reserve(count * int64_t{sizeof(int64_t)});
    index->Find(keys.span<const int64_t>(), {}, slots.data<int64_t>());
    index->Insert(keys.span<const int64_t>(), {}, slots.data<int64_t>(), key_by_slot->as<int64_t>(),
                  AsSlotRange(latest));
    if (ReadBack(place_, AsSlotRange(latest)).end < count) FailOnRepeat(keys, slots);
  }
  key_by_slot->Reserve(capacity_ * int64_t{sizeof(int64_t)});
  index_ = std::move(index);
  keys_ = std::move(key_by_slot);
  latest_ = latest;
  size_bound_ = count;
}

}  // namespace sparsefluid
