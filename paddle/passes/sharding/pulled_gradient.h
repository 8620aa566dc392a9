// Recognizes a gradient that has a row for just the keys of one pull. The owners still have those
// keys, so the rows can travel without them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "paddle/framework/program/op_desc.h"

namespace sparsefluid {

// The variable in which an owner keeps what it was asked, in the pull of those routed keys.
inline std::string AskedName(const std::string& keys) { return keys + "@ASKED"; }

struct PulledGradient {
  OpDesc sum_by_key;                  // It lacks its output and width.
  std::vector<std::string> replaced;  // The variables that it makes needless.
};

// `ops` are a rank's so far, and one of them writes `gradient`, this rank's term of the table's.
std::optional<PulledGradient> FindPulledGradient(const std::vector<OpDesc>& ops,
                                                 const std::string& table,
                                                 const std::string& gradient);

}  // namespace sparsefluid
