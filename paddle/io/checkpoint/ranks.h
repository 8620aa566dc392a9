// The processes that save or load one checkpoint together. By default, this one alone.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/framework/shard.h"

namespace sparsefluid::checkpoint {

// Each `intent` says what the ranks are doing, for the error if they are not all doing it. When a
// call of this folder throws on one rank, its caller must tell the others, which wait in one of
// these.
struct Ranks {
  int rank = 0;
  int size = 1;
  std::function<std::vector<std::string>(std::string_view intent, std::string_view mine)> transport;
  // Returns the lock that `transport` takes, for a caller that must take it before others.
  std::function<std::unique_lock<std::recursive_mutex>()> lock_transport = [] {
    return std::unique_lock<std::recursive_mutex>();
  };

  std::vector<std::string> AllGather(std::string_view intent, std::string_view mine) const {
    return size > 1 ? transport(intent, mine) : std::vector{std::string(mine)};
  }
  std::string FromRankZero(std::string_view intent, std::string_view mine) const {
    return AllGather(intent, mine)[0];
  }
  void Agree(std::string_view intent) const { AllGather(intent, ""); }

  Shard OwnShard(const ShardSpec& spec) const { return ShardOf(spec.height, rank, size); }
};

}  // namespace sparsefluid::checkpoint
