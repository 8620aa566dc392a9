// The second stage of a sharded lookup: routed keys go to their owners, and rows come back. That
// takes three collectives for any number of tables. The ranks need not ask for the same tables.
#pragma once

#include <compare>
#include <optional>
#include <vector>

#include "paddle/distributed/asked.h"
#include "paddle/distributed/process_group.h"
#include "paddle/distributed/route.h"
#include "paddle/table/store.h"

namespace sparsefluid {

// An owner answers all ranks' requests on one topic in one lookup, as of their joined batch.
struct Topic {
  int64_t table = 0;  // Its number, on which the ranks agree.
  int64_t grows = 0;
  int64_t lookup = 0;  // Keeps those of one table apart, where their order matters to its policy.

  auto operator<=>(const Topic&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Request {
  Topic topic;
  Route route;  // Of its positions, only the number is read.
  DType dtype;
  int64_t width;
  bool wants_slots = false;
};

// A row for each key. Its slot, if that is wanted, is kNoSlot for a key that read as zeros.
struct Reply {
  Tensor rows;
  Tensor slots;
  uint64_t layout = 0;           // Of the owner's table. It is not sent.
  std::optional<Ticket> ticket;  // If the owners remember the keys.
};

struct Pulled {
  std::vector<Reply> replies;  // One for each request.
  AskedInPull asked;           // Of this rank, as an owner.
};

using Answer = FunctionRef<Reply(const Topic&, const Tensor& keys, const UseCounts&)>;

// What an Answer gives from a growing table. Missing keys get rows if there is an `initializer`,
// which requires a StepLock.
Reply LookUpAsOwner(Store& table, const Tensor& keys, const std::optional<Uniform>& initializer,
                    const UseCounts& use_counts);

// Returns nothing, after one collective, if no rank has a request. All is on `place`, which must be
// the current one. A table's topics are answered in the order of the requests, by the rank that has
// the most before each. Different tables may be answered at once, on other threads.
//
// If `answer` throws, so does this, and the caller must ReportFailure: the others wait for that.
// With kLater, the replies are filled, and a failed owner is noticed, by group.FinishTransfers().
std::optional<Pulled> Pull(ProcessGroup& group, Place place, std::string_view intent,
                           const std::vector<Request>& requests, Answer answer,
                           Completion completion = Completion::kNow);

}  // namespace sparsefluid
