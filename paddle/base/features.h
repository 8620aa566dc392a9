// Turns the cells of a table into keys, for training and serving alike. Stored models depend on the
// result: docs/formats.md defines it.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/base/hash_keys.h"

namespace sparsefluid {

// The key of a cell with no value, and of nothing else: a hash of 0 becomes 1.
inline constexpr int64_t kMissingKey = 0;

// An id is its text without the spaces around it, and a whole number without a final ".0".
std::string_view IdIn(std::string_view cell);
// Splits a cell that holds several ids, and leaves the empty ones out.
void ForEachIdIn(std::string_view cell, std::string_view separator,
                 FunctionRef<void(std::string_view)> use);

// A column of ids, or of bags of them.
class IdFeature {
 public:
  explicit IdFeature(std::string_view name_space) : hash_(name_space) {}

  int64_t KeyOf(std::string_view cell) const;
  void AppendBag(std::string_view cell, std::string_view separator,
                 std::vector<int64_t>& keys) const;

 private:
  int64_t KeyOfId(std::string_view id) const;

  KeyHasher hash_;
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

 private:
  std::vector<double> edges_;
  std::vector<int64_t> bucket_keys_;
};

}  // namespace sparsefluid
