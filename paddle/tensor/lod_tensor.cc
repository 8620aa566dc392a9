#include "paddle/tensor/lod_tensor.h"

#include <algorithm>
#include <numeric>

namespace sparsefluid {
namespace {

int64_t LongestIn(const std::vector<int64_t>& offsets) {
  int64_t longest = 0;
  for (size_t i = 1; i < offsets.size(); ++i)
    longest = std::max(longest, offsets[i] - offsets[i - 1]);
  return longest;
}

}  // namespace

LoD::LoD(Levels offsets) : depth_(static_cast<int>(offsets.size())) {
  for (int level = 0; level < depth_; ++level) {
    const std::vector<int64_t>& list = offsets[level];
    Require(!list.empty() && list[0] == 0, "the offsets of a LoD must start with 0, but level ",
            level, " does not; for lengths, use recursive sequence lengths");
    if (const auto fall = std::is_sorted_until(list.begin(), list.end()); fall != list.end()) {
      Fail("the offsets of a LoD cannot fall, but level ", level, " goes from ", fall[-1], " to ",
           fall[0], " at position ", fall - list.begin());
    }
    if (level == 0) continue;
    Require(offsets[level - 1].back() == std::ssize(list) - 1, "level ", level - 1,
            " of the LoD ends at ", offsets[level - 1].back(), ", but level ", level, " has ",
            list.size() - 1, " sequences");
  }
  levels_ = std::make_shared<const Levels>(std::move(offsets));
  if (depth_ > 0) longest_ = LongestIn(innermost());
}

LoD LoD::Borrow(const Levels& offsets) {
  LoD lod;
  lod.levels_ = {std::shared_ptr<void>(), &offsets};
  lod.depth_ = 1;
  lod.longest_ = LongestIn(lod.innermost());
  return lod;
}

LoD LoD::FromLengths(const Levels& lengths) {
  Levels offsets;
  for (const std::vector<int64_t>& level : lengths) {
    std::vector<int64_t>& ends = offsets.emplace_back(1, 0);
    for (const int64_t length : level) {
      Require(length >= 0 && length <= INT64_MAX - ends.back(), "a LoD cannot hold the length ",
              length);
      ends.push_back(ends.back() + length);
    }
  }
  return LoD(std::move(offsets));
}

LoD::Levels LoD::offsets() const {
  return depth_ == 0 ? Levels() : Levels(levels_->begin(), levels_->begin() + depth_);
}

LoD::Levels LoD::lengths() const {
  Levels levels = offsets();
  for (std::vector<int64_t>& level : levels) {
    std::adjacent_difference(level.begin(), level.end(), level.begin());
    level.erase(level.begin());
  }
  return levels;
}

LoD LoD::WithoutInnermost() const {
  if (depth_ == 1) return {};
  LoD outer = *this;
  --outer.depth_;
  outer.longest_ = LongestIn(outer.innermost());
  return outer;
}

bool LoD::IsOn(Place place) const {
  return depth_ == 0 || (on_device_ ? on_device_->front().place() : CPUPlace()) == place;
}

void LoD::MoveTo(Place place) {
  if (IsOn(place)) return;
  if (place.is_cpu()) return on_device_.reset();
  *this = WithCopies(LevelsOnHost(), place);
}

std::vector<Tensor> LoD::LevelsOnHost() const {
  std::vector<Tensor> levels;
  for (int level = 0; level < depth_; ++level)
    levels.push_back(Tensor::FromVector((*levels_)[level]));
  return levels;
}

LoD LoD::WithCopies(std::vector<Tensor> levels, Place place) const {
  for (Tensor& level : levels) level.MoveTo(place);
  LoD placed = *this;
  placed.on_device_ = std::make_shared<const std::vector<Tensor>>(std::move(levels));
  return placed;
}

Span<const int64_t> LoD::placed_innermost() const {
  return on_device_ ? (*on_device_)[depth_ - 1].span<const int64_t>() : SpanOf(innermost());
}

}  // namespace sparsefluid
