// Variables, and the ops that compute them, in order. A value type: a copy is independent.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "paddle/base/precision.h"
#include "paddle/base/stamp.h"
#include "paddle/framework/program/op_desc.h"
#include "paddle/framework/sharding.h"

namespace sparsefluid {

class Program {
 public:
  const std::vector<VarDesc>& vars() const { return vars_; }
  const std::vector<OpDesc>& ops() const { return ops_; }

  // These references last until a variable is added.
  const VarDesc* FindVar(const std::string& name) const;
  const VarDesc& Var(const std::string& name) const;
  VarDesc& MutableVar(const std::string& name);

  // Throws if the name is taken.
  void AddVar(VarDesc var);

  // Checks the op and infers its outputs, declaring those that are new. On error, no change.
  void AppendOp(OpDesc op);
  // For ops that were checked when the program was first built, or that may be unknown here.
  void AppendUncheckedOp(OpDesc op);
  void ReplaceOps(std::vector<OpDesc> ops);

  // Counts of variables and ops, to which RollBack returns by dropping what was added since.
  using Mark = std::pair<size_t, size_t>;
  Mark mark() const { return {vars_.size(), ops_.size()}; }
  void RollBack(Mark mark);

  // Only the forward ops, set to `is_test`: tables do not grow and nothing is trained.
  Program ForTest() const;

  // If set, running the program shards its scope in that way. The ops stay those of one process.
  const std::optional<Sharding>& sharding() const { return sharding_; }
  void set_sharding(std::optional<Sharding> sharding);

  // Of its float32 matrix products, forward and backward. It is not serialized.
  Precision matmul_precision() const { return matmul_precision_; }
  void set_matmul_precision(Precision precision);

  // Programs with equal revisions are equal.
  uint64_t revision() const { return revision_; }

 private:
  std::vector<VarDesc> vars_;
  std::map<std::string, size_t> var_numbers_;
  std::vector<OpDesc> ops_;
  std::optional<Sharding> sharding_;
  Precision matmul_precision_ = Precision::kFloat32;
  uint64_t revision_ = NewStamp();
};

std::string ToString(const Program& program);

// A sentence that names every op of the program that this library lacks; empty if there is none.
std::string DescribeUnknownOps(const Program& program);

}  // namespace sparsefluid
