// Finds the rows of a saved table that hold NaN or an infinity.
#pragma once

#include <set>
#include <string>

#include "paddle/tensor/host_array.h"

namespace sparsefluid {

// A type of uint16 stands for bfloat16. Other integers are always finite.
bool IsFinite(const HostArray& numbers);

// The keys of such rows, as pieces of a table are applied in turn.
class NonFiniteRows {
 public:
  // `rows` has a row for each key, at least. A type of uint16 stands for bfloat16.
  void Assign(Span<const int64_t> keys, const HostArray& rows);
  void Remove(Span<const int64_t> keys);

  bool empty() const { return keys_.empty(); }
  // A sentence about them. Empty if there are none.
  std::string Describe(const std::string& table) const;

 private:
  std::set<int64_t> keys_;
};

}  // namespace sparsefluid
