// The program that the sharding pass is writing for this rank, and where each variable lies.
#pragma once

#include <map>
#include <set>
#include <string>

#include "paddle/passes/sharding/pulled_gradient.h"
#include "paddle/passes/sharding/shard.h"

namespace sparsefluid {

enum class Placement {
  kReplicated,    // Every rank has all of it.
  kBatchSharded,  // Each rank has the part that belongs to its own samples.
  kRowSharded,    // Each rank has the rows that it owns of a table, or of a table's gradient.
  kPartial,       // It is the sum over the ranks of the variable LocalName(name).
};

inline std::string LocalName(const std::string& name) { return name + "@LOCAL"; }

// The variable that a gradient, whole or partial, is of.
inline std::string ForwardName(const std::string& gradient) {
  return gradient.substr(0, gradient.find(GradName("")));
}

class RankProgram {
 public:
  RankProgram(const Program& whole, const Sharding& sharding);

  const VarDesc& declared(const std::string& name) const { return whole_.Var(name); }
  // Null unless the variable is sharded.
  const ShardSpec* ShardSpecOf(const std::string& name) const;
  Placement PlacementOf(const std::string& name) const;
  void SetPlacement(const std::string& name, Placement placement);

  // The ops added next take their role and origin from this one.
  void SetSource(const OpDesc& op) { source_ = &op; }
  void Add(OpDesc op);
  // Adds an op with an input X and an output Out, and returns the name of that.
  std::string Add(const char* type, SlotMap inputs, const std::string& out,
                  AttributeMap attrs = {});

  // Adds the op that makes `name` from each rank's LocalName(name), and returns `name`.
  std::string SumOverRanks(const std::string& name);
  // If the variable is partial, adds the ops that sum it over the ranks. Returns its new placement.
  Placement ReducePartial(const std::string& name);
  // The `sum` of partial variables stays partial, so that only its result is sent.
  void SumPartials(const OpDesc& sum);
  // The variable for the Offsets input of an op on that part of the batch.
  std::string OffsetsOf(const std::string& name);

  Program Finish() &&;

 private:
  std::string ExchangeRows(const std::string& name, std::vector<std::string> parts);
  void SendToOwners(const std::string& gradient, const ShardSpec& shard_spec);
  // Both return the variable of what comes to this rank.
  std::string SendWithKeys(const std::string& gradient, const ShardSpec& shard_spec);
  std::string SendAsPulled(const std::string& gradient, PulledGradient pulled);
  std::string Merged(const std::string& name);

  const Program& whole_;
  const Sharding& sharding_;
  Program result_;
  const OpDesc* source_ = nullptr;
  std::map<std::string, Placement> placements_;
  std::set<std::string> merged_;    // Partial SelectedRows whose ids are distinct.
  std::set<std::string> replaced_;  // Their ops go, unless something still reads them.
};

}  // namespace sparsefluid
