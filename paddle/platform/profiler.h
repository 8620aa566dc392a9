// Records how long each op takes, on every thread. While it is off, an op pays for one load.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "paddle/platform/place.h"

namespace sparsefluid::profiler {

// Where in the user's program an op comes from. Either part may be empty.
struct Source {
  std::string layer;
  std::string origin;  // As in OpDesc.
};

struct Event {
  std::string name;
  Source source;
  int64_t thread;
  int64_t start_ns;
  int64_t duration_ns;
};

// What this thread has spent in ParallelFor's loops of several pieces, whether or not it is on.
std::chrono::nanoseconds& TimeInLoops();

// Throws if it is already on.
void Start();
std::vector<Event> Stop();

// Times its own life. On CUDA it is also an NVTX range, and ends by waiting for the device, so that
// the time is the kernels' and not just that of queueing them.
class Range {
 public:
  // `source` is called only for an event that is recorded, and must outlive this.
  Range(const std::string& name, Place place, std::optional<FunctionRef<Source()>> source = {})
      : name_(name), place_(place), source_(source) {
    if (recording.load(std::memory_order_relaxed)) Begin();
  }
  ~Range() {
    if (start_ns_ != kNotTimed) End();
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;

 private:
  friend void Start();
  friend std::vector<Event> Stop();
  static constexpr int64_t kNotTimed = -1;
  static std::atomic<bool> recording;

  void Begin();
  void End() noexcept;

  const std::string& name_;
  Place place_;
  std::optional<FunctionRef<Source()>> source_;
  int64_t start_ns_ = kNotTimed;
};

}  // namespace sparsefluid::profiler
