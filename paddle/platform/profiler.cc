#include "paddle/platform/profiler.h"

#include <glog/logging.h>
#include <unistd.h>

#include <chrono>
#include <mutex>
#include <utility>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid::profiler {
namespace {

std::mutex mutex;
std::vector<Event>& events = *new std::vector<Event>;  // Threads may outlive static objects.

int64_t Now() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

}  // namespace

std::atomic<bool> Range::recording = false;

std::chrono::nanoseconds& TimeInLoops() {
  thread_local std::chrono::nanoseconds total{0};
  return total;
}

void Start() {
  const std::lock_guard lock(mutex);
  Require(!Range::recording.exchange(true), "the profiler is already on");
}

std::vector<Event> Stop() {
  const std::lock_guard lock(mutex);
  Range::recording = false;
  return std::exchange(events, {});
}

void Range::Begin() {
  if (!place_.is_cpu()) gpu::PushRange(name_.c_str());
  start_ns_ = Now();
}

void Range::End() noexcept try {
  if (!place_.is_cpu()) {
    gpu::PopRange();
    gpu::Wait();
  }
  const int64_t duration = Now() - start_ns_;
  thread_local const int64_t thread = gettid();
  Source source = source_ ? (*source_)() : Source();
  const std::lock_guard lock(mutex);
  if (recording) events.push_back({name_, std::move(source), thread, start_ns_, duration});
} catch (const std::exception& error) {
  LOG(WARNING) << "could not time " << name_ << ": " << error.what();
}

}  // namespace sparsefluid::profiler
