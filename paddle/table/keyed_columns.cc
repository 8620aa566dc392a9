#include "paddle/table/keyed_columns.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "paddle/table/many/deferral.h"

namespace sparsefluid {
namespace {

[[noreturn]] void FailOnRepeat(const Tensor& keys, const Tensor& slots) {
  const std::vector<int64_t> slot_of = slots.ToVector<int64_t>();
  int64_t i = 0;
  while (slot_of[i] == i) ++i;
  Fail("the keys of a table must differ, but ", keys.ToVector<int64_t>()[i], " is at positions ",
       slot_of[i], " and ", i);
}

}  // namespace

KeyedColumns::KeyedColumns(Place place) : columns_(place) {
  const PlaceGuard guard(place);
  index_ = kernels::BackendFor(place).new_key_index();
  added_ = Tensor::Zeros(place, DType::kInt64, {2});
  Add(kKeys, sizeof(int64_t));
}

KeyedColumns KeyedColumns::CopyTo(Place place, const std::vector<std::string>& left_out) const {
  const int64_t count = size();
  const PlaceGuard guard(place);
  KeyedColumns copy(place);
  copy.ReplaceKeys(Tensor::Borrow(nullptr, keys(), this->place(), DType::kInt64, {count}));
  for (const std::string& name : names()) {
    if (name == kKeys || std::ranges::count(left_out, name) > 0) continue;
    const RawRows rows = (*this)[name];
    copy.Add(name, rows.width);
    CopyBytes(place, copy[name].data, this->place(), rows.data, count * rows.width);
  }
  return copy;
}

int64_t KeyedColumns::size() const { return ReadBack(place(), added()).end; }

int64_t KeyedColumns::bytes() const { return index_->bytes() + size() * columns_.row_bytes(); }

int64_t KeyedColumns::Find(Span<const int64_t> keys, kernels::Padding padding,
                           int64_t* slots) const {
  kernels::TableWork* const later = Deferral::Work();
  if (later == nullptr) return index_->Find(keys, padding, slots);
  later->searches.push_back({index_.get(), keys, padding, slots});
  return keys.size;
}

Tensor KeyedColumns::SlotsOf(Span<const int64_t> keys, kernels::Padding padding) const {
  Tensor slots(place(), DType::kInt64, {keys.size});
  index_->Find(keys, padding, slots.data<int64_t>());
  return slots;
}

void KeyedColumns::ReserveSlots(int64_t count) {
  if (count <= columns_.capacity()) return;
  Require(count <= kernels::KeyIndex::kMaxKeys, "a table holds at most ",
          kernels::KeyIndex::kMaxKeys, " keys in one process");
  VLOG(1) << "a table grows to " << count << " slots";
  columns_.Reserve(count);
}

void KeyedColumns::Reserve(int64_t count) {
  ReserveSlots(count);
  index_->Reserve(count, 0);
}

void KeyedColumns::MakeRoomFor(int64_t more) {
  if (const auto added = latest_added_.Take()) size_bound_ = added->end;
  if (!place().is_cpu()) latest_added_.Prepare();
  if (size_bound_ + more > columns_.capacity()) {
    size_bound_ = size();
    // Room for a few batches, so that CUDA seldom has to wait for the true size. A whole table
    // that is assigned at once is no batch: spare room counts against the memory that is left.
    const int64_t batch = std::min<int64_t>(more, place().is_cpu() ? 1 << 16 : 1 << 20);
    const int64_t needed = size_bound_ + more;
    const int64_t ample = std::min(needed + needed / 8 + 3 * batch, most_spare_);
    if (needed + more > columns_.capacity()) ReserveSlots(std::max(needed, ample));
  }
  index_->Reserve(size_bound_, more);
}

int64_t KeyedColumns::FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                                   int64_t* slots) {
  const auto make_room = [&](int64_t more) {
    MakeRoomFor(more);
    return As<int64_t>(kKeys);
  };
  if (kernels::TableWork* const later = Deferral::Work()) {
    later->searches.push_back({index_.get(), keys, padding, slots, range(), make_room(keys.size)});
    size_bound_ += keys.size;
    latest_added_.Cancel();
    return keys.size;
  }
  const int64_t at_most = index_->FindOrInsert(keys, padding, slots, make_room, range());
  size_bound_ += at_most;
  if (at_most > 0 && !place().is_cpu()) latest_added_.Request(added());
  return at_most;
}

void KeyedColumns::Remove(const Tensor& slots) {
  const IndexLists lists(place());
  const int64_t count = slots.numel();
  const int64_t kept = size() - count;
  const Tensor gaps = lists.Within(slots, 0, kept - 1);
  const Tensor leaving = Tensor::Zeros(place(), DType::kInt64, {count});  // Of the last slots.
  lists->ForEach(kernels::FlagSlots{Items(slots).data, kept, leaving.data<int64_t>()}, count,
                 sizeof(int64_t));
  const Tensor movers =
      lists.Where(kernels::IsBetween<int64_t>{Items(leaving).data, 0, 0}, 0, count);
  const Tensor removed_keys = lists.Take(keys(), slots);
  const Tensor moved_keys = lists.Take(keys() + kept, movers);
  const std::vector<std::string> column_names = names();

  index_->Erase(Items(removed_keys));
  index_->Renumber(Items(moved_keys), Items(gaps).data);
  for (const std::string& name : column_names) {
    const RawRows rows = (*this)[name];
    lists->CopyRows({rows.row(kept), count, rows.width}, Items(movers).data, rows, Items(gaps).data,
                    gaps.numel());
  }
  SetSize(kept);
}

void KeyedColumns::Clear() {
  index_->Clear();
  SetSize(0);
}

Tensor KeyedColumns::ReplaceKeys(Tensor keys) {
  const int64_t count = keys.numel();
  keys = count > 0 ? keys : Tensor(place(), DType::kInt64, {0});
  keys.MoveTo(place());
  ReserveSlots(count);
  KeyedColumns fresh(place());
  fresh.ReserveSlots(columns_.capacity());
  Tensor slots(place(), DType::kInt64, {count});
  fresh.FindOrInsert(Items(keys), {}, slots.data<int64_t>());
  if (fresh.size() < count) FailOnRepeat(keys, slots);
  index_ = std::move(fresh.index_);
  fresh.GiveUp(kKeys, columns_);
  SetSize(count);
  return slots;
}

void KeyedColumns::SetSize(int64_t size) {
  const kernels::SlotRange none{size, size};
  CopyBytes(place(), range(), CPUPlace(), &none, sizeof none);
  size_bound_ = size;
  latest_added_.Cancel();
  layout_ = NewStamp();
}

}  // namespace sparsefluid
