// A table as Fluid's files see it: a list of keys, with rows and optimizer state by position.
#pragma once

#include <map>
#include <string>

#include "paddle/table/table.h"

namespace sparsefluid {

// The caller holds a StepLock, or has the table to itself, so that positions stay as they are.
// The table's place must be the current one.
class FluidView {
 public:
  explicit FluidView(const Table& table) : contents_(table.contents()) {}

  Tensor Keys() const;
  // Each kind of optimizer state, with the value that a new key starts with.
  std::map<std::string, double> States() const;
  // [end - begin, the state's width].
  Tensor StateRows(const std::string& name, int64_t begin, int64_t end) const;

  // Gives an empty table its height, and room for that many keys.
  void Start(int64_t keys, int64_t height) const;
  // Adds the keys after the others, whatever the policy. A key that is there gets the new row.
  void Append(const Tensor& keys, const Tensor& rows) const;
  // Creates the state if need be.
  void SetInitialState(const std::string& name, double initial) const;
  // The state must exist, and `rows` must have its type and width.
  void SetStateRows(const std::string& name, int64_t begin, const Tensor& rows) const;

 private:
  TableContents& contents_;
};

}  // namespace sparsefluid
