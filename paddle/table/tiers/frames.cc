#include "paddle/table/tiers/frames.h"

#include <algorithm>
#include <utility>

namespace sparsefluid {

Frames::Frames(Columns columns, int64_t taken) : columns_(std::move(columns)), end_(taken) {
  Reserve(taken);
}

std::vector<int64_t> Frames::AllTaken() const {
  std::vector<int64_t> frames;
  frames.reserve(taken());
  for (int64_t frame = 0; frame < end_; ++frame) {
    if ((states_[frame] & kIsFree) == 0) frames.push_back(frame);
  }
  return frames;
}

void Frames::SetCopy(int64_t frame, int64_t address) {
  links_[frame] = address;
  states_[frame] = (states_[frame] & ~kHasCopy) | (address != kNoCopy ? kHasCopy : 0);
}

int64_t Frames::GrowFor(int64_t count, int64_t most) {
  const int64_t end = std::min(end_ + count - free_count_, most);
  if (end > columns_.capacity()) columns_.Reserve(std::min(end + end / 8, most));
  if (end > end_) Reserve(end);
  for (int64_t frame = end - 1; frame >= end_; --frame) Free(frame);
  end_ = std::max(end, end_);
  return std::max<int64_t>(count - free_count_, 0);
}

std::vector<int64_t> Frames::ChooseToEmpty(int64_t count) {
  std::vector<int64_t> chosen;
  chosen.reserve(count);
  for (int64_t passed = 0; std::ssize(chosen) < count && passed < (kTurns + 1) * end_; ++passed) {
    hand_ = hand_ + 1 < end_ ? hand_ + 1 : 0;
    uint32_t& state = states_[hand_];
    if ((state & kIsFree) != 0 || (state & ~(kOneBatch - 1)) == batch_) continue;
    if ((state & kTurns) != 0) {
      --state;
    } else {
      Touch(hand_, /*is_hit=*/false);  // So that the next round passes it.
      chosen.push_back(hand_);
    }
  }
  return chosen;
}

std::vector<int64_t> Frames::NextFree(int64_t count) const {
  std::vector<int64_t> frames(count);
  for (int64_t i = 0; i < count; ++i) frames[i] = i == 0 ? first_free_ : links_[frames[i - 1]];
  return frames;
}

int64_t Frames::Take() {
  --free_count_;
  states_[first_free_] = batch_;
  return std::exchange(first_free_, links_[first_free_]);
}

void Frames::Free(int64_t frame) noexcept {
  ++free_count_;
  states_[frame] = kIsFree;
  links_[frame] = std::exchange(first_free_, frame);
}

void Frames::Reserve(int64_t count) {
  state_memory_->Reserve(count * int64_t{sizeof *states_});
  states_ = state_memory_->as<uint32_t>();
  link_memory_->Reserve(count * int64_t{sizeof *links_});
  links_ = link_memory_->as<int64_t>();
}

}  // namespace sparsefluid
