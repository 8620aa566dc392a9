// Turns the cells of a table into keys, for training and serving alike. Stored models depend on the
// result: docs/formats.md defines it.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/base/hash_keys.h"

namespace sparsefluid {

// The key of a cell with no value, and of nothing else: a hash of 0 becomes 1.
inline constexpr int64_t kMissingKey = 0;

// A model's recipe says which it was trained with. By the second, a time at midnight is its date.
enum class KeyRule { kVersion1 = 1, kVersion2 = 2 };

// An id is its text without the spaces around it, and a whole number without a final ".0".
std::string_view IdIn(std::string_view cell);
std::string_view IdIn(std::string_view cell, KeyRule rule);
// Splits a cell that holds several ids, and leaves the empty ones out.
void ForEachIdIn(std::string_view cell, std::string_view separator,
                 FunctionRef<void(std::string_view)> use);

// A column of ids, or of bags of them.
class IdFeature {
 public:
  explicit IdFeature(std::string_view name_space, KeyRule rule = KeyRule::kVersion1)
      : hash_(name_space), rule_(rule) {}

  int64_t KeyOf(std::string_view cell) const;
  void AppendBag(std::string_view cell, std::string_view separator,
                 std::vector<int64_t>& keys) const;

 private:
  KeyHasher hash_;
  KeyRule rule_;
};

// Parses a number with a decimal point or comma, or true or false. Returns NaN if it is missing,
// and infinity for any other text that is not a finite number.
double ParseNumber(std::string_view cell);

// A column of numbers, with a key for each of the buckets that ascending `edges` make.
class NumberFeature {
 public:
  NumberFeature(std::string_view name_space, std::vector<double> edges);

  int64_t KeyOf(double number) const;
  int64_t KeyOf(std::string_view cell) const;  // Throws unless it is a number, or missing.

  // KeyOf in two steps. A missing number has a bucket too, the last.
  size_t BucketOf(double number) const;
  int64_t KeyOfBucket(size_t bucket) const { return bucket_keys_[bucket]; }
  size_t bucket_count() const { return bucket_keys_.size(); }

 private:
  std::vector<double> edges_;
  std::vector<int64_t> bucket_keys_;
};

}  // namespace sparsefluid
