// A named value's storage: a LoDTensor, a SelectedRows, a growing table, or nothing yet.
//
// It takes no lock of its scope. While other threads may use that scope, hold a ScopeLock.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "paddle/tensor/lod_tensor.h"
#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

class Store;
class Table;
struct ScopeMutexes;

// What a program declares a variable to be. A table is one way of holding SelectedRows.
enum class VarKind : uint8_t { kLoDTensor, kSelectedRows };

inline std::string ToString(VarKind kind) {
  return kind == VarKind::kLoDTensor ? "LoDTensor" : "SelectedRows";
}

class Variable {
 public:
  Variable() = default;
  Variable(LoDTensor tensor) : value_(std::move(tensor)) {}
  Variable(SelectedRows rows) : value_(std::move(rows)) {}
  Variable(std::shared_ptr<Store> store) : value_(std::move(store)) {}
  Variable(std::shared_ptr<Table> table);

  // An empty variable of the scope that has those locks.
  static std::shared_ptr<Variable> InScope(std::shared_ptr<ScopeMutexes> locks);
  // Null outside a scope. A copy of a variable is outside, and assigning to one leaves it inside.
  const std::shared_ptr<ScopeMutexes>& scope_mutexes() const { return home_.locks; }

  bool empty() const { return std::holds_alternative<std::monostate>(value_); }
  VarKind kind() const {
    return empty() || tensor() ? VarKind::kLoDTensor : VarKind::kSelectedRows;
  }

  // Gives an empty variable that kind, still without a value. Throws if it has the other kind.
  void Declare(VarKind kind);
  // Whether anything has been stored since then.
  bool has_value() const;

  // Null unless the variable holds just that.
  LoDTensor* tensor() { return std::get_if<LoDTensor>(&value_); }
  const LoDTensor* tensor() const { return std::get_if<LoDTensor>(&value_); }
  SelectedRows* selected_rows() { return std::get_if<SelectedRows>(&value_); }
  const SelectedRows* selected_rows() const { return std::get_if<SelectedRows>(&value_); }
  std::shared_ptr<Store> store() const;
  // The same, to change or save it. Throws if the store is a compact model's.
  std::shared_ptr<Table> table() const;

  // The SelectedRows, or a copy of the table's keys and rows.
  SelectedRows ReadSelectedRows() const;

  // These read or set one part. The first two also serve a LoDTensor. On a table, reads copy and
  // setters write through, under its lock.
  Tensor ReadValues() const;
  void SetValues(const Tensor& values);
  Tensor ReadRows() const;
  void SetRows(const Tensor& rows);
  int64_t height() const;
  void SetHeight(int64_t height);

  // Whether MoveTo would change nothing.
  bool IsOn(Place place) const;
  void MoveTo(Place place);

  // Calls visit(Tensor&) for each tensor held. It visits nothing of a table.
  template <class Visit>
  void ForEachTensor(Visit visit) {
    if (LoDTensor* dense = tensor()) visit(*dense);
    if (SelectedRows* sparse = selected_rows()) {
      visit(sparse->rows);
      visit(sparse->value);
    }
  }

 private:
  struct Home {
    Home() = default;
    Home(const Home& /*other*/) noexcept {}
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it assigns nothing.
    Home& operator=(const Home& /*other*/) noexcept { return *this; }

    std::shared_ptr<ScopeMutexes> locks;
  };

  Home home_;
  std::variant<std::monostate, LoDTensor, SelectedRows, std::shared_ptr<Store>> value_;
};

}  // namespace sparsefluid
