#include "paddle/distributed/process_group.h"

#include <dlfcn.h>

#include <algorithm>

#include "paddle/base/hash_keys.h"
#include "paddle/base/partitions.h"

namespace sparsefluid {
namespace {

// The line of `text` that holds that position.
std::string LineAt(std::string_view text, size_t position) {
  const size_t begin = text.substr(0, position).rfind('\n') + 1;
  std::string_view line = text.substr(begin, text.find('\n', begin) - begin);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  return line.empty() ? "nothing more" : std::string(line);
}

}  // namespace

CollectiveError::~CollectiveError() = default;

ProcessGroup& ProcessGroup::Current() {
  static ProcessGroup* const process_group = new ProcessGroup;
  return *process_group;
}

void ProcessGroup::Join(const std::string& plug_in) {
  const std::lock_guard lock(mutex_);
  Require(!channel_, "this process has joined a job already");
  void* const library = dlopen(plug_in.c_str(), RTLD_NOW);
  if (library == nullptr) Fail("cannot load the transport: ", dlerror());
  auto* const create = reinterpret_cast<decltype(&SparsefluidNewCommunicator)>(
      dlsym(library, "SparsefluidNewCommunicator"));
  Require(create != nullptr, plug_in, " is no transport");
  std::unique_ptr<Communicator> communicator(create());
  Require(communicator->size() <= kPartitions, "a job can have at most ", kPartitions, " ranks");
  rank_ = communicator->rank();
  size_ = communicator->size();
  channel_.emplace(std::move(communicator));
}

int64_t ProcessGroup::Agree(std::string_view intent, bool vote) {
  return CheckInSync(kReady, intent, vote);
}

void ProcessGroup::Together(std::string_view intent, FunctionRef<void(Channel&)> transfer) {
  const std::lock_guard lock(mutex_);
  Agree(intent);
  is_broken_ = true;
  transfer(*channel_);
  is_broken_ = false;
}

std::vector<std::string> ProcessGroup::AllGather(std::string_view intent, std::string_view mine) {
  std::vector<std::string> all;
  Together(intent, [&](Channel& channel) { all = channel.AllGather(mine); });
  return all;
}

void ProcessGroup::ReportFailure(std::string_view message) {
  if (!is_broken_) CheckInSync(kFailed, message, false);
  throw CollectiveError(Str("rank ", rank_, ": ", message));
}

void ProcessGroup::Leave() {
  const std::lock_guard lock(mutex_);
  if (is_broken_) return Abort(1);
  while (channel_) try {
      CheckInSync(kLeaving, "", false);
      channel_.reset();
    } catch (const CollectiveError&) {
      // The others have been told, and will leave too.
    }
}

void ProcessGroup::Abort(int status) {
  if (channel_) (*channel_)->Abort(status);
}

int64_t ProcessGroup::CheckInSync(Presence presence, std::string_view text, bool vote) {
  const std::lock_guard lock(mutex_);
  Require(channel_.has_value(), "this process is in no job");
  Require(!is_broken_, "an earlier transfer failed, so the job cannot go on");
  const std::string mark(1, presence);
  const auto digest = static_cast<uint64_t>(KeyHasher(mark)(text));
  const Tensor sums =
      Tensor::FromVector<uint64_t>({digest, presence == kFailed ? 1U : 0U, vote ? 1U : 0U});
  is_broken_ = true;
  channel_->AllReduce(sums);
  const uint64_t* const sum = sums.data<uint64_t>();
  const bool all_agree = sum[0] == digest * size_ && sum[1] == 0;
  const std::string problem = all_agree ? "" : Explain(channel_->AllGather(Str(mark, text)));
  is_broken_ = false;
  if (!all_agree) throw CollectiveError(problem);
  return static_cast<int64_t>(sum[2]);
}

// Each answer is a Presence and then its text.
std::string ProcessGroup::Explain(const std::vector<std::string>& answers) {
  const auto first = [&](auto test) {
    return static_cast<size_t>(std::find_if(answers.begin(), answers.end(), test) -
                               answers.begin());
  };
  const auto first_that = [&](Presence presence) {
    return first([=](const std::string& answer) { return answer[0] == presence; });
  };
  const auto text_of = [&](size_t rank) { return std::string_view(answers[rank]).substr(1); };
  const size_t other = first([&](const std::string& answer) { return answer != answers[0]; });

  if (const size_t failed = first_that(kFailed); failed < answers.size()) {
    return Str(other < answers.size() ? Str("rank ", failed, ": ") : "", text_of(failed));
  }
  if (const size_t gone = first_that(kLeaving); gone < answers.size()) {
    const size_t waiting = first_that(kReady);
    return Str("rank ", gone, " has ended, but rank ", waiting, " needs it for ",
               LineAt(text_of(waiting), 0));
  }
  const std::string_view ours = text_of(0);
  const std::string_view theirs = text_of(other);
  const size_t same =
      std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end()).first - ours.begin();
  return Str("all ranks must run the same programs and make the same calls, but they differ",
             "\n  rank 0 has: ", LineAt(ours, same), "\n  rank ", other,
             " has: ", LineAt(theirs, same));
}

}  // namespace sparsefluid
