#include "paddle/distributed/push.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "paddle/distributed/messages.h"

namespace sparsefluid {
namespace {

template <class T>
void AddInRankOrder(const Headers& headers, int64_t offset, const Tensor& bucket) {
  std::vector<T> sums(bucket.numel());
  std::vector<T> terms(bucket.numel());
  for (const Header& header : headers) {
    std::memcpy(terms.data(), header.terms.data() + offset, bucket.bytes());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
  }
  CopyBytes(bucket.place(), bucket.raw(), CPUPlace(), sums.data(), bucket.bytes());
}

// Copies of the terms, which become their sums.
class Buckets {
 public:
  Buckets(Place place, const std::vector<Tensor>& terms) {
    std::map<DType, int64_t> sizes;
    for (const Tensor& term : terms) {
      sizes[term.dtype()] += term.numel();
      bytes_ += term.bytes();
    }
    for (auto& [dtype, size] : sizes) {
      if (size > 0) buckets_[dtype] = Tensor(place, dtype, {std::exchange(size, 0)});
    }
    Copies packing;
    for (const Tensor& term : terms) {
      int64_t& filled = sizes[term.dtype()];
      const Tensor part =
          term.numel() > 0 ? buckets_[term.dtype()].SliceRows(filled, filled + term.numel()) : term;
      filled += term.numel();
      packing.Add(part.raw(), term.raw(), term.bytes());
      sums_.push_back(part.Reshaped(term.dims()));
    }
    packing.Make(place);
  }

  void PutIn(Headers& headers) const {
    if (!fits_in_header()) return;
    for (int64_t at = 0; const auto& [dtype, bucket] : buckets_) {
      CopyBytes(CPUPlace(), &headers[0].terms[at], bucket.place(), bucket.raw(), bucket.bytes());
      at += bucket.bytes();
    }
    for (Header& header : headers) header.terms = headers[0].terms;
  }

  const std::vector<Tensor>& StartSums(Channel& channel, const Headers& theirs) const {
    for (int64_t at = 0; const auto& [dtype, bucket] : buckets_) {
      if (!fits_in_header()) {
        channel.StartAllReduce(bucket);
      } else if (IsFloat(dtype)) {
        (dtype == DType::kFloat32 ? AddInRankOrder<float> : AddInRankOrder<double>)(theirs, at,
                                                                                    bucket);
      } else {
        (dtype == DType::kInt32 ? AddInRankOrder<uint32_t> : AddInRankOrder<uint64_t>)(theirs, at,
                                                                                       bucket);
      }
      at += bucket.bytes();
    }
    return sums_;
  }

 private:
  bool fits_in_header() const { return bytes_ <= std::ssize(Header().terms); }

  std::map<DType, Tensor> buckets_;
  std::vector<Tensor> sums_;
  int64_t bytes_ = 0;
};

std::string WithSizes(std::string_view intent, const std::vector<Tensor>& terms) {
  std::string text(intent);
  for (const Tensor& term : terms) text += Str("\na sum of ", term.bytes(), " bytes");
  return text;
}

constexpr Ticket kNoTicket{-1, -1};

// One gradient from one rank.
struct Arrival {
  int rank;
  int64_t table, first, count;  // Among the rows that have come for that table.
  Asked asked;                  // Empty if it brings its keys.
};

// Has room for the rows. If they are for just the keys of one lookup, those need no copy.
PushedRows RoomFor(const std::vector<const Arrival*>& arrivals, const Tensor& like, Place place) {
  const int64_t count = arrivals.back()->first + arrivals.back()->count;
  const Tensor rows(place, like.dtype(), like.dims().With(0, count));
  const std::shared_ptr<const JoinedKeys>& some = arrivals[0]->asked.joined;
  const auto is_in_place = [&](const Arrival* arrival) {
    return arrival->asked.joined == some && arrival->asked.first == arrival->first;
  };
  if (some && some->keys.numel() == count && std::ranges::all_of(arrivals, is_in_place)) {
    return {*some, rows};
  }
  const auto has_slots = [&](const Arrival* arrival) {
    const JoinedKeys* const its = arrival->asked.joined.get();
    return its != nullptr && its->slots.defined() && its->layout == some->layout;
  };
  const auto list = [&] { return Tensor(place, DType::kInt64, {count}); };
  if (!std::ranges::all_of(arrivals, has_slots)) return {{list()}, rows};
  return {{list(), list(), some->layout}, rows};
}

void Unpack(const Arrival& arrival, const PushedRows& whole, Inbox& inbox, Copies& recalled) {
  const auto share = [&](const Tensor& all, int64_t first) {
    return all.SliceRows(first, first + arrival.count);
  };
  const auto receive = [&](const Tensor& all) {
    const Tensor part = share(all, arrival.first);
    inbox.Unpack(arrival.rank, part.raw(), part.bytes());
  };
  const auto recall = [&](const Tensor& all, const Tensor& remembered) {
    if (!all.defined() || all.raw() == remembered.raw()) return;
    const Tensor part = share(remembered, arrival.asked.first);
    recalled.Add(share(all, arrival.first).raw(), part.raw(), part.bytes());
  };
  if (arrival.asked.joined) {
    recall(whole.keys, arrival.asked.joined->keys);
    recall(whole.slots, arrival.asked.joined->slots);
  } else {
    receive(whole.keys);
  }
  receive(whole.rows);
}

std::vector<std::optional<PushedRows>> Receive(Inbox& inbox, int ranks, Place place,
                                               const std::vector<Tensor>& patterns, Recall recall) {
  std::vector<Arrival> arrivals;
  Counts totals(patterns.size());
  for (int rank = 0; rank < ranks; ++rank) {
    while (inbox.HasMoreFrom(rank)) {
      const int64_t table = inbox.Read(rank);
      const int64_t count = inbox.Read(rank);
      const Ticket ticket{inbox.Read(rank), inbox.Read(rank)};
      const Asked asked = ticket.pull != kNoTicket.pull ? recall(rank, ticket) : Asked();
      Require(!asked.joined || asked.count == count, "rank ", rank, " sends gradients for ", count,
              " keys, but asked for ", asked.count);
      arrivals.push_back({rank, table, totals.at(table), count, asked});
      totals[table] += count;
    }
  }
  std::vector<std::vector<const Arrival*>> by_table(patterns.size());
  for (const Arrival& arrival : arrivals) by_table[arrival.table].push_back(&arrival);
  std::vector<std::optional<PushedRows>> received(patterns.size());
  Copies recalled;
  for (const Arrival& arrival : arrivals) {
    std::optional<PushedRows>& whole = received[arrival.table];
    if (!whole) whole = RoomFor(by_table[arrival.table], patterns[arrival.table], place);
    Unpack(arrival, *whole, inbox, recalled);
  }
  recalled.Make(place);
  inbox.Finish();
  return received;
}

}  // namespace

RowsForOwners ByOwner(const Tensor& keys, const Tensor& rows, const Counts& counts) {
  RowsForOwners gradient;
  for (int64_t end = 0; const int64_t count : counts) {
    end += count;
    gradient.by_rank.push_back(
        {keys.SliceRows(end - count, end), rows.SliceRows(end - count, end)});
  }
  return gradient;
}

Pushed Push(ProcessGroup& group, Place place, std::string_view intent,
            const std::vector<Tensor>& patterns, const TableGradients& gradients, Recall recall,
            const std::vector<Tensor>& terms) {
  Outbox outbox(group, place);
  for (const auto& [table, gradient] : gradients) {
    const Ticket ticket = gradient.ticket.value_or(kNoTicket);
    for (int rank = 0; const SelectedRows& part : gradient.by_rank) {
      outbox.Write(rank, {table, part.count(), ticket.pull, ticket.request});
      if (!gradient.ticket) outbox.Pack(rank, part.rows.raw(), part.rows.bytes());
      outbox.Pack(rank++, part.value.raw(), part.value.bytes());
    }
  }
  const Buckets buckets(place, terms);
  Headers headers = outbox.Seal();
  buckets.PutIn(headers);

  std::string agreed = WithSizes(intent, terms);
  for (const Tensor& like : patterns) {
    agreed.append("\nrows of ").append(std::to_string(like.dims().row_size()));
    agreed.append(" ").append(ToString(like.dtype()));
  }
  const auto lock = group.LockCollectives();
  Inbox inbox;
  std::vector<Tensor> sums;
  group.Together(agreed, std::move(headers), [&](Channel& channel, const Headers& theirs) {
    inbox = outbox.Send(channel, theirs, Completion::kLater);
    sums = buckets.StartSums(channel, theirs);
  });
  group.FinishTransfers();
  inbox.Open();
  return {Receive(inbox, group.size(), place, patterns, recall), sums};
}

std::vector<Tensor> SumOverRanks(ProcessGroup& group, Place place, std::string_view intent,
                                 const std::vector<Tensor>& terms, Completion completion) {
  const Buckets buckets(place, terms);
  Headers headers(group.size(), {.is_on_gpu = !place.is_cpu()});
  buckets.PutIn(headers);
  const auto lock = group.LockCollectives();
  std::vector<Tensor> sums;
  group.Together(
      WithSizes(intent, terms), std::move(headers),
      [&](Channel& channel, const Headers& theirs) { sums = buckets.StartSums(channel, theirs); });
  if (completion == Completion::kNow) group.FinishTransfers();
  return sums;
}

}  // namespace sparsefluid
