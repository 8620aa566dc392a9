#include "paddle/distributed/push.h"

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

  const std::vector<Tensor>& Sum(Channel& channel, const Headers& theirs) const {
    for (int64_t at = 0; const auto& [dtype, bucket] : buckets_) {
      if (!fits_in_header()) {
        channel.AllReduce(bucket);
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

std::vector<std::optional<SelectedRows>> Receive(Inbox& inbox, int ranks, Place place,
                                                 const std::vector<Tensor>& patterns) {
  struct Part {
    int rank;
    int64_t table, first, count;
  };
  std::vector<Part> parts;
  Counts totals(patterns.size());
  for (int rank = 0; rank < ranks; ++rank) {
    while (inbox.HasMoreFrom(rank)) {
      const int64_t table = inbox.Read(rank);
      parts.push_back({rank, table, totals.at(table), inbox.Read(rank)});
      totals[table] += parts.back().count;
    }
  }
  std::vector<std::optional<SelectedRows>> received(patterns.size());
  for (const auto& [rank, table, first, count] : parts) {
    std::optional<SelectedRows>& whole = received[table];
    if (!whole) {
      const Tensor& like = patterns[table];
      whole = {Tensor(place, DType::kInt64, {totals[table]}),
               Tensor(place, like.dtype(), like.dims().With(0, totals[table]))};
    }
    for (const Tensor& all : {whole->rows, whole->value}) {
      const Tensor part = all.SliceRows(first, first + count);
      inbox.Unpack(rank, part.raw(), part.bytes());
    }
  }
  inbox.Finish();
  return received;
}

}  // namespace

Pushed Push(ProcessGroup& group, Place place, std::string_view intent,
            const std::vector<Tensor>& patterns, const TableGradients& gradients,
            const std::vector<Tensor>& terms) {
  Outbox outbox(group, place);
  for (const auto& [table, gradient] : gradients) {
    for (int rank = 0; const SelectedRows& part : gradient.by_rank) {
      outbox.Write(rank, {table, part.count()});
      outbox.Pack(rank, part.rows.raw(), part.rows.bytes());
      outbox.Pack(rank++, part.value.raw(), part.value.bytes());
    }
  }
  const Buckets buckets(place, terms);
  Headers headers = outbox.Seal();
  buckets.PutIn(headers);

  std::string agreed(intent);
  for (const Tensor& like : patterns) {
    agreed += Str("\nrows of ", like.dims().row_size(), " ", like.dtype());
  }
  for (const Tensor& term : terms) agreed += Str("\na sum of ", term.bytes(), " bytes");
  Inbox inbox;
  std::vector<Tensor> sums;
  group.Together(agreed, std::move(headers), [&](Channel& channel, const Headers& theirs) {
    inbox = outbox.Send(channel, theirs);
    sums = buckets.Sum(channel, theirs);
  });
  return {Receive(inbox, group.size(), place, patterns), sums};
}

}  // namespace sparsefluid
