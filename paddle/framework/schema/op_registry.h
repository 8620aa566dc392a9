// Every known op, by type.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "paddle/framework/schema/op_schema.h"

namespace sparsefluid {

struct GradientRules {
  std::vector<std::string> of;     // The inputs that get a gradient.
  std::vector<std::string> reads;  // The inputs and outputs whose values the kernel needs.
};

// Register before any program runs: reading takes no lock.
class OpRegistry {
 public:
  // Starts out with the library's own ops.
  static OpRegistry& Global();

  OpSchema& Add(const std::string& type, std::string doc);

  // Derives "<type>_grad" from a finished schema, and makes it that op's gradient. It has the op's
  // attributes and inputs, "<output>@GRAD" for each required output, and an optional output
  // "<input>@GRAD" like each input in `rules.of`. The caller adds only the kernels.
  OpSchema& AddGradient(const std::string& type, const GradientRules& rules);

  // Adds "fused_<type>": an internal copy of a finished schema, for the caller to adapt.
  OpSchema& AddFusedTwin(const std::string& type);

  const OpSchema* Find(const std::string& type) const;
  const OpSchema& Get(const std::string& type) const;
  std::vector<std::string> Types() const;

 private:
  std::map<std::string, OpSchema> schemas_;
};

// Defined with the operators. It is called by name, since linkers drop static registrations.
void RegisterBuiltinOps(OpRegistry& ops);

}  // namespace sparsefluid
