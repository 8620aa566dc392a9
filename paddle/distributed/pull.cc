// Both sides know the size of a reply, so it needs no header. Its first number says whether the
// owner has failed.
#include "paddle/distributed/pull.h"

#include <algorithm>
#include <exception>
#include <map>

#include "paddle/distributed/each_table.h"
#include "paddle/distributed/messages.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid {
namespace {

constexpr int64_t kKeyBytes = sizeof(int64_t);

int64_t RowBytesOf(const Request& request) { return request.width * SizeOf(request.dtype); }

void Write(const Request& request, Outbox& outbox) {
  const Route& route = request.route;
  const bool tallies = route.occurrences.defined();
  for (int rank = 0; rank < std::ssize(route.counts); ++rank) {
    outbox.Write(rank, {request.topic.table, request.topic.grows, request.topic.lookup,
                        route.counts[rank], tallies ? route.positions.numel() : -1,
                        RowBytesOf(request), request.wants_slots ? 1 : 0});
  }
  outbox.PackByRank(route.keys, route.counts);
  if (!tallies) return;
  outbox.PackByRank(route.occurrences, route.counts);
  outbox.PackByRank(route.last_seen, route.counts);
}

// All ranks' requests to this one.
class Owner {
 public:
  Owner(Inbox& inbox, int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      for (int64_t turn = 0; inbox.HasMoreFrom(rank); ++turn) {
        Joined& joined = topics_[Topic{inbox.Read(rank), inbox.Read(rank), inbox.Read(rank)}];
        const int64_t count = inbox.Read(rank);
        const int64_t length = inbox.Read(rank);
        parts_.push_back({rank, &joined, joined.count, count, joined.length, inbox.Read(rank),
                          inbox.Read(rank) != 0});
        joined.turn = std::max(joined.turn, turn);
        joined.count += count;
        joined.tallies = length >= 0;
        joined.length += length;
      }
    }
  }

  bool has_requests() const { return !parts_.empty(); }

  void AnswerAll(Inbox& inbox, Place place, Answer answer) {
    Unpack(inbox, place);
    std::vector<std::map<std::pair<int64_t, Topic>, Joined*>> tables;  // Each in its order.
    Counts keys;
    for (auto& [topic, joined] : topics_) {
      if (tables.empty() || tables.back().begin()->first.second.table != topic.table) {
        tables.emplace_back();
        keys.push_back(0);
      }
      tables.back()[{joined.turn, topic}] = &joined;
      keys.back() += joined.count;
    }
    ForEachTableOn(place, keys, [&](int64_t i) {
      for (const auto& [turn, joined] : tables[i]) {
        const UseCounts use_counts = joined->tallies
                                         ? UseCounts{Items(joined->occurrences).data,
                                                     Items(joined->last_seen).data, joined->length}
                                         : UseCounts();
        joined->reply = answer(turn.second, joined->keys, use_counts);
      }
    });
  }

  AskedInPull WhatWasAsked(int ranks) const {
    std::map<const Joined*, std::shared_ptr<const JoinedKeys>> kept;
    for (const auto& [topic, joined] : topics_) {
      kept[&joined] = std::make_shared<JoinedKeys>(
          JoinedKeys{joined.keys, joined.reply.slots, joined.reply.layout});
    }
    AskedInPull asked(ranks);
    for (const Part& part : parts_) {
      asked[part.rank].push_back({kept[part.joined], part.first, part.count});
    }
    return asked;
  }

  void PackReplies(Outbox& outbox) const {
    for (const Part& part : parts_) {
      const auto pack = [&](const Tensor& whole, int64_t bytes_each) {
        outbox.Pack(part.rank, whole.defined() ? whole.raw() + part.first * bytes_each : nullptr,
                    part.count * bytes_each);
      };
      pack(part.joined->reply.rows, part.row_bytes);
      if (part.wants_slots) pack(part.joined->reply.slots, kKeyBytes);
    }
  }

 private:
  struct Joined {
    int64_t turn = 0;
    int64_t count = 0;
    bool tallies = false;
    int64_t length = 0;  // Of the joined batch, if it tallies.
    Tensor keys, occurrences, last_seen;
    Reply reply;
  };
  // One request.
  struct Part {
    int rank;
    Joined* joined;
    int64_t first, count;  // Among the topic's keys.
    int64_t offset;        // Of its batch in the joined one.
    int64_t row_bytes;
    bool wants_slots;
  };

  void Unpack(Inbox& inbox, Place place) {
    const IndexLists lists(place);
    for (const Part& part : parts_) {
      const auto unpack = [&](Tensor& whole) {
        if (!whole.defined()) whole = lists.New(part.joined->count);
        inbox.Unpack(part.rank, whole.raw() + part.first * kKeyBytes, part.count * kKeyBytes);
      };
      unpack(part.joined->keys);
      if (!part.joined->tallies) continue;
      unpack(part.joined->occurrences);
      unpack(part.joined->last_seen);
    }
    inbox.Finish();
    for (const Part& part : parts_) {
      if (!part.joined->tallies || part.offset == 0) continue;
      lists->ForEach(
          kernels::AddToEach{part.joined->last_seen.data<int64_t>() + part.first, part.offset},
          part.count, kKeyBytes);
    }
  }

  std::map<Topic, Joined> topics_;
  std::vector<Part> parts_;
};

Headers HeadersOfReplies(const std::vector<Request>& requests, int ranks) {
  Headers headers(ranks, {.sends_any = true, .numbers = 1});
  for (const Request& request : requests) {
    const int64_t bytes_each = RowBytesOf(request) + (request.wants_slots ? kKeyBytes : 0);
    for (int rank = 0; rank < ranks; ++rank) {
      headers[rank].bytes += request.route.counts[rank] * bytes_each;
    }
  }
  return headers;
}

Reply RoomForReply(const Request& request, Place place) {
  const int64_t count = request.route.keys.numel();
  return {Tensor(place, request.dtype, {count, request.width}),
          request.wants_slots ? IndexLists(place).New(count) : Tensor()};
}

void ReadReply(Inbox& inbox, const Counts& counts, const Reply& reply) {
  for (const Tensor& whole : {reply.rows, reply.slots}) {
    if (!whole.defined()) continue;
    const int64_t bytes_each = whole.dims().row_size() * SizeOf(whole.dtype());
    std::byte* next = whole.raw();
    for (int rank = 0; rank < std::ssize(counts); next += counts[rank++] * bytes_each) {
      inbox.Unpack(rank, next, counts[rank] * bytes_each);
    }
  }
}

}  // namespace

Reply LookUpAsOwner(Store& table, const Tensor& keys, const std::optional<Uniform>& initializer,
                    const UseCounts& use_counts) {
  const uint64_t layout = table.layout();  // First, since a stale one only causes a second search.
  const PinnedRows found =
      initializer ? table.FindOrInsert(Items(keys), {}, {{keys.numel()}, *initializer, use_counts})
                  : table.Find(Items(keys), {});
  return {found.rows().Gather(Items(found.positions())), found.slots(), layout};
}

std::optional<Pulled> Pull(ProcessGroup& group, Place place, std::string_view intent,
                           const std::vector<Request>& requests, Answer answer,
                           Completion completion) {
  const auto lock = group.LockCollectives();
  Outbox asking(group, place);
  for (const Request& request : requests) Write(request, asking);

  std::shared_ptr<Owner> owner;
  Inbox inbox;
  std::exception_ptr failure;
  group.Together(intent, asking.Seal(), [&](Channel& channel, const Headers& theirs) {
    Inbox asked = asking.Send(channel, theirs);
    owner = std::make_shared<Owner>(asked, group.size());
    if (!owner->has_requests()) return;
    try {
      owner->AnswerAll(asked, place, answer);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    Outbox replying(group, place);
    for (int rank = 0; rank < group.size(); ++rank) replying.Write(rank, {failure ? 1 : 0});
    owner->PackReplies(replying);
    replying.Seal();
    inbox = replying.Send(channel, HeadersOfReplies(requests, group.size()), Completion::kLater);
  });
  if (!owner->has_requests()) return std::nullopt;
  if (failure) std::rethrow_exception(failure);

  Pulled pulled{{}, owner->WhatWasAsked(group.size())};
  std::vector<Counts> counts;
  for (const Request& request : requests) {
    pulled.replies.push_back(RoomForReply(request, place));
    counts.push_back(request.route.counts);
  }
  // `owner` holds the rows that this rank has asked itself for.
  group.OnceTransferred([&group, owner, inbox = std::move(inbox), counts = std::move(counts),
                         replies = pulled.replies]() mutable {
    inbox.Open();
    for (int rank = 0; rank < group.size(); ++rank) {
      if (inbox.Read(rank) != 0) group.Agree("rows from an owner that has failed");  // It throws.
    }
    for (size_t i = 0; i < replies.size(); ++i) ReadReply(inbox, counts[i], replies[i]);
    inbox.Finish();
  });
  if (completion == Completion::kNow) group.FinishTransfers();
  return pulled;
}

}  // namespace sparsefluid
