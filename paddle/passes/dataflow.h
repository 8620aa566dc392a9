// A program being rewritten, with who reads and writes each variable. Ops are known by position.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/schedule.h"

namespace sparsefluid {

// The questions are about the program as it was when this was made. Edits show in Finish's result.
class Dataflow {
 public:
  using Position = int64_t;

  Dataflow(Program program, const Boundary& boundary);

  Position size() const { return std::ssize(program_.ops()); }
  const OpDesc& op(Position at) const { return program_.ops()[at]; }
  const VarDesc& var(const std::string& name) const { return program_.Var(name); }

  // Whether any op in [begin, end) writes or changes the variable.
  bool IsWrittenIn(const std::string& name, Position begin, Position end) const;
  // Whether the variable has one value for the whole run, and none after it.
  bool IsAssignedOnce(const std::string& name) const;
  // Whether it is fetched, or any op reads it or its shape.
  bool IsRead(const std::string& name) const { return uses(name).is_read; }

  // Returns the writer and the reader of a variable whose values pass from one op to one other, and
  // are used nowhere else.
  struct Link {
    Position writer, reader;
  };
  std::optional<Link> LinkOf(const std::string& name) const;
  // The op that writes a variable, if that many ops read it and nothing else would miss it.
  std::optional<Position> SourceOf(const std::string& name, size_t readers = 1) const;
  const std::vector<Position>& ShapeReaders(const std::string& name) const {
    return uses(name).shape_readers;
  }

  void AddVar(VarDesc var) { program_.AddVar(std::move(var)); }
  OpDesc& Edit(Position at) { return edited_[at]; }
  void Erase(Position at) { edited_[at] = {}; }
  Program Finish() &&;

 private:
  struct Uses {
    std::vector<Position> writers, value_readers, shape_readers;
    bool is_fed = false;
    bool is_fetched = false;
    bool is_read = false;
  };
  const Uses& uses(const std::string& name) const;
  bool IsPrivateTo(const std::string& name, size_t readers) const;

  Program program_;
  std::vector<OpDesc> edited_;
  std::map<std::string, Uses> uses_;
};

inline const OpSchema& SchemaOf(const OpDesc& op) { return OpRegistry::Global().Get(op.type); }
inline bool IsA(OpFamily family, const OpDesc& op) { return SchemaOf(op).family == family; }
inline bool IsGradientOfA(OpFamily family, const OpDesc& op) {
  const OpSchema* const forward = SchemaOf(op).forward;
  return forward != nullptr && forward->family == family;
}

// Adds an entry to an attribute that is a list.
template <class T>
void AppendTo(OpDesc& op, const std::string& name, T entry) {
  std::get<std::vector<T>>(op.attrs.try_emplace(name, std::vector<T>()).first->second)
      .push_back(entry);
}

}  // namespace sparsefluid
