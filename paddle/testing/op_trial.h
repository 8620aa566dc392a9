// The op of an OpTester, in a program of its own.
#pragma once

#include <string>
#include <vector>

#include "paddle/executor/executor.h"
#include "paddle/framework/schema/op_schema.h"
#include "paddle/testing/op_tester.h"

namespace sparsefluid::op_testing {

struct OpTrial {
  // The inputs' first sizes are declared as unknown if `has_batch`. Adds the required outputs that
  // are not listed.
  OpTrial(OpDesc op, OpTester::Operands given, OpTester::Operands wanted, bool has_batch = false);

  // Returns copies on the host. Every run starts from `inputs`, even if the op changes a table.
  std::vector<Variable> Run(Executor& executor, Place place,
                            const std::vector<std::string>& fetches) const;
  std::vector<Variable> Run(Place place, const std::vector<std::string>& fetches) const;

  template <class... Parts>
  [[noreturn]] void FailOn(Place place, const Parts&... problem) const {
    throw Mismatch(Str(schema.type, " on ", place, ": ", problem...));
  }

  const OpSchema& schema;
  OpTester::Operands inputs;
  OpTester::Operands outputs;
  Program program;
  Scope scope;
};

std::vector<std::string> NamesOf(const OpTester::Operands& operands);

}  // namespace sparsefluid::op_testing
