// Reads and compares the values of a test, on the host.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "paddle/testing/op_tester.h"

namespace sparsefluid::op_testing {

// Shares no memory with `value`. A table becomes a plain SelectedRows.
Variable DeepCopy(const Variable& value, Place place);

// A tensor of any type, as doubles.
std::vector<double> NumbersOf(const Tensor& values);
Tensor FloatsOf(const std::vector<double>& numbers, const Dims& dims, DType dtype);

// Spells an offset into a tensor of that shape as its coordinates, such as [2, 0].
std::string PositionIn(const Dims& dims, int64_t offset);

// Says how `actual` first differs, as a sentence that lacks its subject.
std::optional<std::string> DifferenceOf(const Variable& actual, const Variable& expected,
                                        const OutputCheck& check);

inline const OutputCheck kExactly{.absolute = 0, .relative = 0, .equal_nan = true};

}  // namespace sparsefluid::op_testing
