// Tensors as the server's JSON has them: one level of lists for each level of the LoD, and then one
// for each dimension.
#pragma once

#include <string>

#include "paddle/framework/program/op_desc.h"
#include "paddle/serving/json_document.h"
#include "paddle/tensor/lod_tensor.h"

namespace sparsefluid::serving {

struct PostedFeed {
  LoDTensor value;
  int64_t longest = 0;  // The most items in one list whose length the declaration leaves open.
};

// Integers come out as int64, bit for bit, and may be in quotes. Throws a Refusal that names the
// feed unless the lists make a tensor, whose shape is left for the program to check.
PostedFeed FeedFromJson(const JsonValue& rows, const VarDesc& declared);

// A float has the shortest digits that give it back as a double. The tensor must be on the host.
// Throws if a number is not finite.
std::string JsonOf(const LoDTensor& value);

}  // namespace sparsefluid::serving
