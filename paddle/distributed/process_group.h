// The processes of a job, called ranks, and this one's place among them.
//
// Every collective starts with a sync check: a small all-reduce in which each rank says what it is
// about to do, or that it has failed or is leaving. Unless all say the same, all throw. So no rank
// waits for a partner that will never come.
#pragma once

#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

#include "paddle/base/function_ref.h"
#include "paddle/distributed/channel.h"

namespace sparsefluid {

// What every rank throws at one sync check. It does not derive from Error, so no op's name is added
// to its message.
class CollectiveError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  ~CollectiveError() override;
};

class ProcessGroup {
 public:
  // Until Join, it is rank 0 of 1, and has no collectives.
  static ProcessGroup& Current();
  // Loads a plug-in that defines SparsefluidNewCommunicator.
  void Join(const std::string& plug_in);

  int rank() const { return rank_; }
  int size() const { return size_; }
  Traffic traffic() const { return channel_ ? channel_->traffic() : Traffic(); }

  // Keeps other threads' collectives from coming between this one's.
  std::unique_lock<std::recursive_mutex> LockCollectives() { return std::unique_lock(mutex_); }

  // A sync check alone. Returns how many ranks voted.
  int64_t Agree(std::string_view intent, bool vote = false);
  // A sync check, and then `transfer`. If that throws, the job can only be aborted.
  void Together(std::string_view intent, FunctionRef<void(Channel&)> transfer);
  std::vector<std::string> AllGather(std::string_view intent, std::string_view mine);

  // Answers the others' next sync check with this message.
  [[noreturn]] void ReportFailure(std::string_view message);
  // Answers sync checks until all ranks are leaving, and then closes the transport.
  void Leave();
  void Abort(int status);

 private:
  enum Presence : char { kReady = 'r', kFailed = 'f', kLeaving = 'l' };

  int64_t CheckInSync(Presence presence, std::string_view text, bool vote);
  static std::string Explain(const std::vector<std::string>& answers);

  std::recursive_mutex mutex_;
  std::optional<Channel> channel_;
  int rank_ = 0;
  int size_ = 1;
  bool is_broken_ = false;  // The ranks may be at different points of a transfer.
};

}  // namespace sparsefluid
