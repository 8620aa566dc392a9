// The program that the sharding pass is writing, and how each of its variables lies over the ranks.
#pragma once

#include <map>
#include <set>
#include <string>

#include "paddle/passes/sharding/shard.h"

namespace sparsefluid {

enum class Spread {
  kSame,      // Every rank has all of it.
  kBatch,     // Each has its own samples' part.
  kOwned,     // Each has the rows of a divided variable that it owns.
  kUnsummed,  // Each has a term of it, in the variable LocalName(name).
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
  // Null unless the variable is divided.
  const Division* DivisionOf(const std::string& name) const;
  Spread SpreadOf(const std::string& name) const;
  void SetSpread(const std::string& name, Spread spread);

  // The ops added next take their role and origin from this one.
  void StandFor(const OpDesc& op) { source_ = &op; }
  void Add(OpDesc op);
  // Adds an op with an input X and an output Out, and returns the name of that.
  std::string Add(const char* type, SlotMap inputs, const std::string& out,
                  AttributeMap attrs = {});

  // Adds up an unsummed variable's terms, and returns its spread.
  Spread Settle(const std::string& name);
  // The `sum` of unsummed variables stays unsummed, so that only its result travels.
  void SumTerms(const OpDesc& sum);
  // The variable for the Offsets input of an op on that part of the batch.
  std::string OffsetsOf(const std::string& name);

  Program Finish() &&;

 private:
  std::vector<std::string> ExchangeRows(const std::string& name, std::vector<std::string> parts);
  void SendToOwners(const std::string& gradient, const Division& division);
  std::string Merged(const std::string& name);

  const Program& whole_;
  const Sharding& sharding_;
  Program result_;
  const OpDesc* source_ = nullptr;
  std::map<std::string, Spread> spreads_;
  std::set<std::string> merged_;  // Unsummed SelectedRows whose ids are distinct.
};

}  // namespace sparsefluid
