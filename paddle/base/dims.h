// The shape of a tensor. While a program is being built, a size may be kUnknown.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace sparsefluid {

inline constexpr int64_t kUnknown = -1;

// Whether two sizes can turn out equal.
constexpr bool SizesFit(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }

class Dims {
 public:
  static constexpr int kMaxRank = 9;

  Dims() = default;
  Dims(std::initializer_list<int64_t> sizes) : Dims(sizes.begin(), sizes.end()) {}
  template <class Integer>
  explicit Dims(const std::vector<Integer>& sizes)
      : Dims(sizes.data(), sizes.data() + sizes.size()) {}
  template <class Integer>
  Dims(const Integer* first, const Integer* last) {
    for (; first != last; ++first) Append(*first);
  }

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return sizes_[axis]; }
  int64_t& operator[](int axis) { return sizes_[axis]; }
  int64_t back() const { return sizes_[rank_ - 1]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }

  Dims& Append(int64_t size) {
    if (rank_ == kMaxRank || size < kUnknown) RefuseToAppend(size);
    sizes_[rank_++] = size;
    return *this;
  }
  Dims First(int count) const { return {begin(), begin() + count}; }
  Dims With(int axis, int64_t size) const;

  // The product of the sizes in [first, last): kUnknown if any of them is. Throws on overflow.
  int64_t Product(int first, int last) const;
  int64_t numel() const { return Product(0, rank_); }
  int64_t row_size() const { return Product(1, rank_); }

  // Counts a negative axis from the end. Throws if there is no such axis.
  int Axis(int64_t axis) const;

  // Whether the two shapes can turn out equal.
  bool Fits(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end(), SizesFit);
  }
  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  [[noreturn]] void RefuseToAppend(int64_t size) const;

  std::array<int64_t, kMaxRank> sizes_{};
  int rank_ = 0;
};

std::string ToString(const Dims& dims);

}  // namespace sparsefluid
