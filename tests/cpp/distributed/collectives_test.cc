// The communicator of threads, and the three stages of a sharded lookup over it.
#include <algorithm>
#include <numeric>
#include <thread>

#include "paddle/base/partitions.h"
#include "paddle/distributed/pull.h"
#include "paddle/distributed/push.h"
#include "paddle/framework/shard.h"
#include "tests/cpp/distributed/ranks.h"

namespace sparsefluid {
namespace {

using Ids = std::vector<int64_t>;
using testing::ElementsAre;

TEST(ThreadCommunicator, GathersSumsAndBroadcasts) {
  RunRanks(3, [](const Group& group) {
    const int rank = group->rank();
    EXPECT_THAT(group->AllGather("", std::string(rank, 'a' + rank)), ElementsAre("", "b", "cc"));
    const Tensor counts = Tensor::FromVector<int32_t>({-rank, 1});
    const Tensor halves = Tensor::FromVector<double>({rank / 2.0});
    const Tensor first = Tensor::FromVector<int64_t>({rank + 7});
    group->Together("", Headers(3), [&](Channel& channel, const Headers& /*theirs*/) {
      channel.AllReduce(counts);
      channel.AllReduce(halves);
      channel.BroadcastFromFirst(first);
    });
    EXPECT_THAT(counts.ToVector<int32_t>(), ElementsAre(-3, 3));
    EXPECT_THAT(halves.ToVector<double>(), ElementsAre(1.5));
    EXPECT_THAT(first.ToVector<int64_t>(), ElementsAre(7));
  });
}

TEST(ThreadCommunicator, NoCallWaitsForARankThatWillNotMakeIt) {
  const auto wait_while = [](const auto& act_as_other) {
    return [=] {
      auto ranks = ThreadCommunicators(2);
      const std::jthread other([&] { act_as_other(ranks[1]); });
      ranks[0]->Broadcast(CPUPlace(), {}, 0);
    };
  };
  const auto differ = [](auto& other) {
    EXPECT_THROW(other->AllReduce(CPUPlace(), nullptr, 0, DType::kInt32), Error);
  };
  EXPECT_THAT(wait_while([](auto& other) { other.reset(); }), FailsWith("rank 1 has gone"));
  EXPECT_THAT(wait_while([](auto& other) { other->Abort(3); }), FailsWith("with status 3"));
  EXPECT_THAT(wait_while(differ), FailsWith("but another AllReduce"));
}

TEST(ProcessGroup, AllRanksLearnOfOneThatFailsEndsOrDiffers) {
  const auto job = [](const auto& last_rank, const std::string& message) {
    return [=] {
      RunRanks(3, [&](const Group& group) {
        if (group->rank() == 2) return last_rank(*group);
        EXPECT_THAT([&] { group->Agree("a step"); }, AllFailWith(message));
      });
    };
  };
  EXPECT_THAT(job([](auto&) { Fail("no disk"); }, "rank 2: no disk"), FailsWith("no disk"));
  EXPECT_NO_THROW(job([](auto&) {}, "rank 2 has ended, but rank 0 needs it for a step")());
  EXPECT_THAT(job([](auto& group) { group.Agree("a save"); }, "rank 2 has: a save"),
              AllFailWith("rank 0 has: a step"));
}

class ShardedLookup : public OnTarget {
 protected:
  static constexpr int kRanks = 3;

  static int OwnerOf(int64_t key) {
    int rank = 0;
    while (PartitionOf(key) >= ShardOf(0, rank, kRanks).end) ++rank;
    return rank;
  }

  template <class T>
  Tensor Placed(const std::vector<T>& values, const Dims& dims) const {
    return Tensor::FromVector(values, dims).CopyTo(place);
  }

  Route Routed(const Ids& ids, int64_t height = 0, kernels::Padding padding = {}) const {
    return RouteIds(Placed(ids, {std::ssize(ids)}), padding, height, kRanks, true);
  }

  // Rank 1 asks for nothing, and the others for keys that overlap.
  std::vector<Request> RequestsOf(int rank) const {
    if (rank == 1) return {};
    Ids keys(20);
    std::iota(keys.begin(), keys.end(), 5 * rank - 3);
    return {{{}, RouteIds(Placed(keys, {20}), {}, 0, kRanks, false), DType::kFloat32, 2}};
  }
};
INSTANTIATE_TEST_SUITE_P(On, ShardedLookup, EachDevice(), TargetName);

TEST_P(ShardedLookup, RoutingGroupsTheDistinctKeysByOwner) {
  const PlaceGuard guard(place);
  const Ids ids = {INT64_MIN, 5, -1, 5, 0, INT64_MAX, 8, 5, 1, 2, 3};
  const Route route = Routed(ids, 0, {true, 0});
  const Ids keys = route.keys.ToVector<int64_t>();
  EXPECT_THAT(keys, testing::UnorderedElementsAre(INT64_MIN, 5, -1, INT64_MAX, 8, 1, 2, 3));
  EXPECT_TRUE(std::ranges::is_sorted(keys, {}, OwnerOf));
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_EQ(route.counts[rank], std::ranges::count(keys, rank, OwnerOf));
  }
  const Ids positions = route.positions.ToVector<int64_t>();
  for (size_t i = 0; i < ids.size(); ++i) {
    EXPECT_TRUE(ids[i] == 0 ? positions[i] < 0 : keys.at(positions[i]) == ids[i]) << i;
  }
  EXPECT_EQ(route.occurrences.ToVector<int64_t>()[positions[1]], 3);
  EXPECT_EQ(route.last_seen.ToVector<int64_t>()[positions[1]], 7);
}

TEST_P(ShardedLookup, AFixedTablesRowsCountFromTheirOwnersFirst) {
  const PlaceGuard guard(place);
  const Route route = Routed({8, 1, 8}, 9);
  EXPECT_THAT(route.counts, ElementsAre(1, 0, 1));
  EXPECT_THAT(route.keys.ToVector<int64_t>(), ElementsAre(1, 2));
  EXPECT_THAT(Routed({}, 9).counts, ElementsAre(0, 0, 0));
}

TEST_P(ShardedLookup, PullingGetsEachRowFromItsOwner) {
  RunRanks(kRanks, [&](const Group& group) {
    const PlaceGuard guard(place);
    const auto answer = [&](const Topic& /*topic*/, const Tensor& keys, const UseCounts& /*uses*/) {
      std::vector<float> rows;
      for (const int64_t key : keys.ToVector<int64_t>()) {
        rows.insert(rows.end(), {static_cast<float>(key), static_cast<float>(group->rank())});
      }
      return Reply{Placed(rows, {keys.numel(), 2})};
    };
    const std::vector<Request> requests = RequestsOf(group->rank());
    const auto replies = Pull(*group, place, "a pull", requests, answer).value_or(Pulled()).replies;
    EXPECT_FALSE(Pull(*group, place, "a pull of nothing", {}, answer));
    ASSERT_EQ(replies.size(), requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      std::vector<float> expected;
      for (const int64_t key : requests[i].route.keys.ToVector<int64_t>()) {
        expected.insert(expected.end(),
                        {static_cast<float>(key), static_cast<float>(OwnerOf(key))});
      }
      EXPECT_EQ(replies[i].rows.ToVector<float>(), expected);
    }
  });
}

TEST_P(ShardedLookup, AnOwnerThatCannotAnswerFailsThePullOnEveryRank) {
  const auto rank_main = [&](const Group& group) {
    const PlaceGuard guard(place);
    const auto answer = [&](const Topic& /*topic*/, const Tensor& keys, const UseCounts& /*uses*/) {
      Require(group->rank() != 1, "the table is full");
      return Reply{Tensor::Zeros(place, DType::kFloat32, {keys.numel(), 2})};
    };
    const auto pull = [&] { Pull(*group, place, "a pull", RequestsOf(group->rank()), answer); };
    if (group->rank() == 1) return pull();
    EXPECT_THAT(pull, AllFailWith("rank 1: the table is full"));
  };
  EXPECT_THAT([&] { RunRanks(kRanks, rank_main); }, FailsWith("the table is full"));
}

// Rank 1 has no gradient. Each of the others sends owner r the key 10 * r, with its own number.
TEST_P(ShardedLookup, PushingDeliversRowsInTheOrderOfTheRanksAndSumsTerms) {
  RunRanks(kRanks, [&](const Group& group) {
    const PlaceGuard guard(place);
    const int rank = group->rank();
    const Tensor row = Placed<float>({1, static_cast<float>(rank)}, {1, 2});
    TableGradients gradients(rank == 1 ? 0 : 1);
    for (auto& [table, rows] : gradients) {
      for (const int64_t key : {0, 10, 20}) rows.by_rank.push_back({Placed(Ids{key}, {1}), row});
    }
    const Tensor many = Placed(std::vector<double>(100, rank), {100});
    const auto forget = [](int /*rank*/, Ticket /*ticket*/) { return Asked(); };
    const Pushed pushed = Push(*group, place, "a push", {row, row}, gradients, forget, {row, many});
    const PushedRows received = pushed.tables[0].value_or(PushedRows());
    EXPECT_THAT(received.keys.ToVector<int64_t>(), ElementsAre(10 * rank, 10 * rank));
    EXPECT_THAT(received.rows.ToVector<float>(), ElementsAre(1, 0, 1, 2));
    EXPECT_FALSE(pushed.tables[1]);
    EXPECT_THAT(pushed.sums[0].ToVector<float>(), ElementsAre(3, 3));
    EXPECT_EQ(pushed.sums[1].ToVector<double>(), std::vector<double>(100, 3));
  });
}

// Each key's gradient is the key itself. Rank 2 sends its keys again in the second push.
TEST_P(ShardedLookup, AnOwnerRecallsTheKeysAndSlotsOfAPull) {
  RunRanks(kRanks, [&](const Group& group) {
    const PlaceGuard guard(place);
    const auto answer = [&](const Topic& /*topic*/, const Tensor& keys, const UseCounts& /*uses*/) {
      return Reply{Tensor::Zeros(place, DType::kFloat32, {keys.numel(), 2}), keys, /*layout=*/7};
    };
    const std::vector<Request> requests = RequestsOf(group->rank());
    PullMemory memory;
    memory.Remember(5, Pull(*group, place, "a pull", requests, answer).value_or(Pulled()).asked);
    const auto recall = [&](int rank, Ticket ticket) { return memory.Recall(rank, ticket); };

    for (const bool all_have_tickets : {true, false}) {
      TableGradients gradients;
      for (const Request& request : requests) {
        const Tensor& keys = request.route.keys;
        const Tensor rows = keys.Reshaped({keys.numel(), 1});
        gradients.emplace_back(0, ByOwner(keys, rows, request.route.counts));
        if (all_have_tickets || group->rank() == 0) gradients[0].second.ticket = Ticket{5, 0};
      }
      const Tensor like = Tensor::ShapeOnly(DType::kInt64, {0, 1});
      const PushedRows came =
          Push(*group, place, "a push", {like}, gradients, recall).tables[0].value_or(PushedRows());
      EXPECT_GT(came.keys.numel(), 0);
      EXPECT_EQ(came.keys.ToVector<int64_t>(), came.rows.ToVector<int64_t>());
      ASSERT_EQ(came.slots.defined(), all_have_tickets);
      if (!all_have_tickets) continue;
      EXPECT_EQ(came.slots.ToVector<int64_t>(), came.keys.ToVector<int64_t>());
      EXPECT_EQ(came.layout, 7);
    }
    for (int pass = 0; pass < 5; memory.EndPass(), ++pass) EXPECT_TRUE(memory.Has({5, 0}));
    EXPECT_FALSE(memory.Has({5, 0}));
  });
}

}  // namespace
}  // namespace sparsefluid
