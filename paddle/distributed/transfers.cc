#include "paddle/distributed/transfers.h"

#include <cstring>
#include <map>
#include <utility>

#include "paddle/distributed/messages.h"

namespace sparsefluid {
namespace {

int64_t RowBytes(const Tensor& rows) { return rows.dims().row_size() * SizeOf(rows.dtype()); }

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

RowsByRank Receive(Inbox& inbox, Place place, const Tensor& like, int ranks) {
  RowsByRank received;
  int64_t rows = 0;
  for (int rank = 0; rank < ranks; ++rank) rows += received.counts.emplace_back(inbox.Read(rank));
  received.rows = Tensor(place, like.dtype(), like.dims().With(0, rows));
  std::byte* next = received.rows.raw();
  for (int rank = 0; rank < ranks; ++rank) {
    inbox.Unpack(rank, next, received.counts[rank] * RowBytes(like));
    next += received.counts[rank] * RowBytes(like);
  }
  return received;
}

}  // namespace

Exchanged Exchange(ProcessGroup& group, Place place, const std::vector<std::vector<Tensor>>& lists,
                   const std::vector<Tensor>& terms) {
  Outbox outbox(group, place);
  Counts row_bytes;
  for (const std::vector<Tensor>& list : lists) {
    row_bytes.push_back(RowBytes(list[0]));
    for (int rank = 0; rank < group.size(); ++rank) {
      outbox.Write(rank, {list[rank].dims()[0]});
      outbox.Pack(rank, list[rank].raw(), list[rank].bytes());
    }
  }
  Counts term_bytes;
  for (const Tensor& term : terms) term_bytes.push_back(term.bytes());
  const Buckets buckets(place, terms);
  Headers headers = outbox.Seal();
  buckets.PutIn(headers);

  Inbox inbox;
  Exchanged result;
  group.Together(Str("an exchange of rows of ", row_bytes, " bytes, and sums of ", term_bytes),
                 std::move(headers), [&](Channel& channel, const Headers& theirs) {
                   inbox = outbox.Send(channel, theirs);
                   result.sums = buckets.Sum(channel, theirs);
                 });
  for (const std::vector<Tensor>& list : lists) {
    result.lists.push_back(Receive(inbox, place, list[0], group.size()));
  }
  inbox.Finish();
  return result;
}

}  // namespace sparsefluid
