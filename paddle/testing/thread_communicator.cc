#include "paddle/testing/thread_communicator.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <numeric>
#include <thread>
#include <utility>

#include "paddle/base/partitions.h"

namespace sparsefluid {
namespace {

// What a rank shows the others during one call.
struct Offer {
  std::string call;
  const std::byte* bytes = nullptr;
  const int64_t* sizes = nullptr;
};

class Rendezvous {
 public:
  explicit Rendezvous(int ranks) : offers_(ranks) {}

  int size() const { return static_cast<int>(offers_.size()); }

  // Every rank reads all the offers, and none returns until all have finished reading.
  void Meet(int rank, Offer offer, FunctionRef<void(const std::vector<Offer>&)> read) {
    std::unique_lock lock(mutex_);
    Require(why_closed_.empty(), why_closed_);
    offers_[rank] = std::move(offer);
    const int64_t round = Arrive();
    changed_.wait(lock, [&] { return round_ != round || !why_closed_.empty(); });
    Require(round_ != round, why_closed_);
    lock.unlock();

    std::exception_ptr failure;
    try {
      for (const Offer& other : offers_) {
        Require(other.call == offers_[0].call, "one rank called ", offers_[0].call,
                ", but another ", other.call);
      }
      read(offers_);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    const int64_t last_round = Arrive();
    changed_.wait(lock, [&] { return round_ != last_round; });
    if (failure) std::rethrow_exception(failure);
  }

  void Close(std::string why) {
    const std::lock_guard lock(mutex_);
    if (why_closed_.empty()) why_closed_ = std::move(why);
    changed_.notify_all();
  }

 private:
  // Returns the round that the caller has joined, which the last to arrive ends. Requires the lock.
  int64_t Arrive() {
    if (++arrived_ < size()) return round_;
    arrived_ = 0;
    changed_.notify_all();
    return round_++;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Offer> offers_;
  int arrived_ = 0;
  int64_t round_ = 0;
  std::string why_closed_;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(std::shared_ptr<Rendezvous> all, int rank)
      : all_(std::move(all)), rank_(rank) {}
  ~ThreadCommunicator() override { all_->Close(Str("rank ", rank_, " has gone")); }
  ThreadCommunicator(const ThreadCommunicator&) = delete;
  ThreadCommunicator& operator=(const ThreadCommunicator&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return all_->size(); }
  bool TakesMemoryOf(Place /*gpu*/) override { return false; }

  void ExchangeHeaders(const std::byte* send, std::byte* receive, int bytes_each) override {
    const Counts sizes(size(), bytes_each);
    Exchange({"ExchangeHeaders", send, sizes.data()}, receive, sizes.data());
  }

  void AllToAll(Place /*place*/, const std::byte* send, const int64_t* send_bytes,
                std::byte* receive, const int64_t* receive_bytes) override {
    Exchange({"AllToAll", send, send_bytes}, receive, receive_bytes);
  }

  void AllReduce(Place /*place*/, std::byte* numbers, int64_t count, DType dtype) override {
    const Offer mine{Str("AllReduce of ", count, " ", dtype), numbers};
    if (dtype == DType::kFloat32) return Sum<float>(mine, numbers, count);
    if (dtype == DType::kFloat64) return Sum<double>(mine, numbers, count);
    // Unsigned sums have the bits of signed ones, and may wrap.
    if (SizeOf(dtype) == 8) return Sum<uint64_t>(mine, numbers, count);
    Require(SizeOf(dtype) == 4, "cannot add up ", dtype);
    Sum<uint32_t>(mine, numbers, count);
  }

  void Broadcast(Place /*place*/, Span<std::byte> bytes, int root) override {
    const Offer mine{Str("Broadcast of ", bytes.size, " bytes from rank ", root), bytes.data};
    all_->Meet(rank_, mine, [&](const std::vector<Offer>& offers) {
      if (rank_ != root) std::copy_n(offers.at(root).bytes, bytes.size, bytes.data);
    });
  }

  void StartAllToAll(Place place, const std::byte* send, const int64_t* send_bytes,
                     std::byte* receive, const int64_t* receive_bytes) override {
    AllToAll(place, send, send_bytes, receive, receive_bytes);
    Withhold(receive, std::accumulate(receive_bytes, receive_bytes + size(), int64_t{0}));
  }

  void StartAllReduce(Place place, std::byte* numbers, int64_t count, DType dtype) override {
    AllReduce(place, numbers, count, dtype);
    Withhold(numbers, count * SizeOf(dtype));
  }

  void FinishStarted() override {
    for (const auto& [target, bytes] : std::exchange(withheld_, {}))
      std::ranges::copy(bytes, target);
  }

  void Abort(int status) override {
    all_->Close(Str("rank ", rank_, " aborted the job with status ", status));
  }

 private:
  // A test that reads a result too early then finds NaN, as it might with a real transport.
  void Withhold(std::byte* result, int64_t bytes) {
    withheld_.emplace_back(result, std::vector(result, result + bytes));
    std::fill_n(result, bytes, std::byte{0xff});
  }

  void Exchange(const Offer& mine, std::byte* receive, const int64_t* receive_bytes) {
    all_->Meet(rank_, mine, [&](const std::vector<Offer>& offers) {
      for (int peer = 0; peer < size(); ++peer) {
        const int64_t* const sizes = offers[peer].sizes;
        Require(sizes[rank_] == receive_bytes[peer], "rank ", peer, " sends ", sizes[rank_],
                " bytes, but rank ", rank_, " expects ", receive_bytes[peer]);
        const int64_t offset = std::accumulate(sizes, sizes + rank_, int64_t{0});
        receive = std::copy_n(offers[peer].bytes + offset, sizes[rank_], receive);
      }
    });
  }

  // Every rank adds in the order of the ranks, and so gets the same bits.
  template <class T>
  void Sum(const Offer& mine, std::byte* numbers, int64_t count) {
    std::vector<T> sums(count);
    all_->Meet(rank_, mine, [&](const std::vector<Offer>& offers) {
      for (const Offer& offer : offers) {
        for (int64_t i = 0; i < count; ++i) sums[i] += reinterpret_cast<const T*>(offer.bytes)[i];
      }
    });
    std::ranges::copy(sums, reinterpret_cast<T*>(numbers));
  }

  std::shared_ptr<Rendezvous> all_;
  int rank_;
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> withheld_;
};

// How one rank ended.
struct Outcome {
  std::exception_ptr thrown;
  bool is_own_failure = false;
};

Outcome RunRank(ProcessGroup& group, FunctionRef<void()> rank_main) {
  Outcome outcome;
  try {
    const ProcessGroup::Guard guard(&group);
    rank_main();
  } catch (const CollectiveError&) {
    outcome = {std::current_exception()};
  } catch (const std::exception& error) {
    outcome = {std::current_exception(), true};
    const auto* const ours = dynamic_cast<const Error*>(&error);
    try {
      group.ReportFailure(error.what(), ours != nullptr ? ours->kind() : ErrorKind::kOther);
    } catch (const std::runtime_error&) {
      // It always throws, once the others have been told.
    }
  } catch (...) {
    outcome = {std::current_exception(), true};
  }
  try {
    group.Leave();
  } catch (const Error&) {
    if (!outcome.thrown) outcome = {std::current_exception()};
  }
  return outcome;
}

}  // namespace

std::vector<std::unique_ptr<Communicator>> ThreadCommunicators(int ranks) {
  Require(ranks > 0 && ranks <= kPartitions, "a job cannot have ", ranks, " ranks");
  const auto all = std::make_shared<Rendezvous>(ranks);
  std::vector<std::unique_ptr<Communicator>> communicators;
  for (int rank = 0; rank < ranks; ++rank) {
    communicators.push_back(std::make_unique<ThreadCommunicator>(all, rank));
  }
  return communicators;
}

void RunRanks(int ranks,
              const std::function<void(const std::shared_ptr<ProcessGroup>& group)>& rank_main) {
  std::vector<Outcome> outcomes(std::max(ranks, 0));
  {
    std::vector<std::jthread> threads;
    for (std::unique_ptr<Communicator>& communicator : ThreadCommunicators(ranks)) {
      const auto group = std::make_shared<ProcessGroup>();
      group->Join(std::move(communicator));
      threads.emplace_back(
          [&, group] { outcomes[group->rank()] = RunRank(*group, [&] { rank_main(group); }); });
    }
  }
  std::stable_partition(outcomes.begin(), outcomes.end(), std::mem_fn(&Outcome::is_own_failure));
  for (const Outcome& outcome : outcomes) {
    if (outcome.thrown) std::rethrow_exception(outcome.thrown);
  }
}

}  // namespace sparsefluid
