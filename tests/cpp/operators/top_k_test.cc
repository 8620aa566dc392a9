#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "paddle/kernels/math/numbers/top_k_task.h"

namespace sparsefluid {
namespace {

// A number that counts how often it is compared.
struct Counted {
  double value = 0;
  static inline int64_t comparisons = 0;

  operator double() const { return value; }
  bool operator>(const Counted& other) const { return ++comparisons, value > other.value; }
  bool operator<=(const Counted& other) const { return ++comparisons, value <= other.value; }
};

using Order = std::function<double(double position, double width)>;

int64_t Comparisons(const Order& order, int64_t k, int64_t width) {
  std::vector<Counted> row(width);
  for (int64_t j = 0; j < width; ++j) {
    row[j].value = order(static_cast<double>(j), static_cast<double>(width));
  }
  std::vector<Counted> values(k);
  std::vector<int64_t> columns(k);
  Counted::comparisons = 0;
  kernels::KeepLargest<Counted>{{row.data(), 1, width}, {values.data(), 1, k}, columns.data()}(0);
  return Counted::comparisons;
}

TEST(TopK, TenTimesTheSizeTakesAtMostFifteenTimesTheComparisonsInAnyOrder) {
  const std::map<std::string, Order> orders = {
      {"random", [](double j, double) { return std::sin(j * j); }},
      {"ascending", [](double j, double) { return j; }},
      {"descending", [](double j, double) { return -j; }},
      {"equal", [](double, double) { return 1.0; }},
      {"peak", [](double j, double width) { return -std::abs(j - width / 2); }},
      {"sawtooth", [](double j, double) { return std::fmod(j, 3000); }},
  };
  for (const auto& [name, order] : orders) {
    const int64_t few = Comparisons(order, 1000, 200'000);
    EXPECT_LE(few, 4 * 200'000) << name;
    EXPECT_LE(few, 15 * Comparisons(order, 100, 20'000)) << name;
    EXPECT_LE(Comparisons(order, 20'000, 20'000), 15 * Comparisons(order, 2000, 2000)) << name;
  }
}

}  // namespace
}  // namespace sparsefluid
