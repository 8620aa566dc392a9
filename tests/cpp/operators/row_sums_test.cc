// An update on the CPU must add the rows of an id in the order of the batch, to the bit.
#include <bit>
#include <functional>
#include <random>

#include "paddle/kernels/backend.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

class RowSums : public OnTarget {
 protected:
  struct Part {
    std::vector<int64_t> ids, offsets;
    std::vector<float> values, weights;
  };

  void SetUp() override {
    OnTarget::SetUp();
    if (GetParam() == "cuda") GTEST_SKIP() << "CUDA adds a long run in pieces";
  }
  void TearDown() override {
    flags::Set("threads", "0");
    OnTarget::TearDown();
  }

  // With no `bag_length` it is not pooled.
  Part Draw(int64_t count, int64_t width, const std::function<int64_t()>& id,
            const std::function<int64_t()>& bag_length = nullptr, bool has_weights = false) {
    Part part;
    std::generate_n(std::back_inserter(part.ids), count, id);
    if (bag_length) part.offsets = {0};
    while (bag_length && part.offsets.back() < count)
      part.offsets.push_back(std::min(count, part.offsets.back() + bag_length()));
    part.values.resize((bag_length ? std::ssize(part.offsets) - 1 : count) * width);
    part.weights.resize(has_weights ? count : 0);
    for (float& value : part.values) value = static_cast<float>(Below(1 << 20)) / 7 - 5e4F;
    for (float& weight : part.weights) weight = static_cast<float>(Below(5)) / 3;
    return part;
  }

  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  int64_t Skewed(int64_t limit) { return Below(limit) >> Below(std::bit_width<uint64_t>(limit)); }

  // A second update of a row would round differently, since the rows do not start at zero.
  static void ExpectSumsInOrder(const std::vector<Part>& parts, int64_t rows, int64_t width) {
    constexpr float kStart = 0.1F;
    std::vector<float> expected(rows * width);
    std::vector<kernels::SparseRows<float>> gradient;
    for (const Part& part : parts) {
      const auto pooling = part.offsets.empty() ? kernels::Pooling::kNone : kernels::Pooling::kSum;
      const auto& view = gradient.emplace_back(
          kernels::SparseRows<float>{SpanOf(part.ids),
                                     part.values.data(),
                                     {SpanOf(part.offsets), pooling},
                                     part.weights.empty() ? nullptr : part.weights.data()});
      for (int64_t i = 0; i < view.ids.size; ++i) {
        if (!kernels::InRange(view.ids[i], rows)) continue;
        const auto [row, weight] = kernels::TermOf(view, i, view.bags.BagOf(i), width);
        for (int64_t j = 0; j < width; ++j) expected[view.ids[i] * width + j] += row[j] * weight;
      }
    }
    for (float& sum : expected) sum += kStart;

    const auto no_fault = std::bit_cast<kernels::FaultCell>(std::array<int64_t, 4>{-1, -1, -1, -1});
    for (const char* threads : {"1", "3"}) {
      flags::Set("threads", threads);
      std::vector<float> table(rows * width, kStart);
      kernels::BackendFor(CPUPlace())
          .float32.merge->UpdateRows(SpanOf(gradient), kernels::Accumulate<float>{},
                                     {table.data(), {}, rows, width, &no_fault});
      EXPECT_TRUE(table == expected) << "at width " << width << " on " << threads << " threads";
    }
  }

 private:
  std::mt19937_64 random_{1};
};
INSTANTIATE_TEST_SUITE_P(On, RowSums, EveryTarget(), TargetName);

TEST_P(RowSums, OfListsWithAndWithoutBagsAndWeights) {
  constexpr int64_t kRows = 3000;
  const auto id = [&] { return Below(20) == 0 ? Below(3) * kRows - 1 : Skewed(kRows); };
  const auto bag_length = [&] { return Skewed(70); };
  for (const int64_t width : {1, 8, 15, 16, 32, 33, 200}) {
    for (const bool has_weights : {false, true}) {
      ExpectSumsInOrder({Draw(9000, width, id, bag_length, has_weights), Draw(0, width, id),
                         Draw(700, width, id), Draw(1, width, id, bag_length)},
                        kRows, width);
    }
  }
}

TEST_P(RowSums, OfAFewIdsThatFillTheBatch) {
  for (const int64_t ids : {1, 2, 5}) {
    const auto id = [&] { return Below(ids); };
    ExpectSumsInOrder({Draw(20'000, 3, id, nullptr, /*has_weights=*/ids == 2)}, ids, 3);
  }
}

TEST_P(RowSums, OfIdsThatComeInRuns) {
  for (const int64_t run : {12, 32, 300}) {
    const auto id = [run, drawn = int64_t{0}]() mutable { return drawn++ / run % 200; };
    ExpectSumsInOrder({Draw(9000, 3, id, nullptr, /*has_weights=*/run == 32)}, 200, 3);
  }
}

TEST_P(RowSums, AcrossMoreEmptyBagsThanAChunkCanNumber) {
  const auto bag_length = [&] { return Below(100) == 0 ? 1 : 0; };
  ExpectSumsInOrder({Draw(
                        1500, 2, [&] { return Below(50); }, bag_length)},
                    50, 2);
}

TEST_P(RowSums, OfMoreIdsInOneGroupThanItsMemoryHolds) {
  constexpr int64_t kRows = 1 << 18;
  const auto in_the_first_group = [&] {
    while (true) {
      const int64_t id = Below(kRows);
      if (static_cast<uint32_t>(id >> 4) * 0x9E3779B1 < UINT32_MAX / 20) return id;
    }
  };
  for (const bool has_weights : {false, true})
    ExpectSumsInOrder({Draw(20'000, 1, in_the_first_group, nullptr, has_weights)}, kRows, 1);
}

}  // namespace
}  // namespace sparsefluid
