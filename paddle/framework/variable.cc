#include "paddle/framework/variable.h"

#include "paddle/table/handle.h"
#include "paddle/table/table.h"

namespace sparsefluid {

Variable::Variable(std::shared_ptr<Table> table) : value_(std::move(table)) {}

std::shared_ptr<Variable> Variable::InScope(std::shared_ptr<ScopeMutexes> locks) {
  auto variable = std::make_shared<Variable>();
  variable->home_.locks = std::move(locks);
  return variable;
}

void Variable::Declare(VarKind kind) {
  if (empty()) *this = kind == VarKind::kLoDTensor ? Variable(LoDTensor()) : SelectedRows();
  Require(kind == this->kind(), "the variable holds a ", this->kind(), ", not a ", kind);
}

bool Variable::has_value() const {
  if (const LoDTensor* dense = tensor()) return dense->defined();
  if (const SelectedRows* sparse = selected_rows()) {
    return sparse->rows.defined() || sparse->value.defined();
  }
  return !empty();
}

std::shared_ptr<Store> Variable::store() const {
  const auto* held = std::get_if<std::shared_ptr<Store>>(&value_);
  return held != nullptr ? *held : nullptr;
}

std::shared_ptr<Table> Variable::table() const { return Table::Of(store()); }

SelectedRows Variable::ReadSelectedRows() const {
  if (const SelectedRows* sparse = selected_rows()) return *sparse;
  return TableHandle(store()).Content();
}

Tensor Variable::ReadValues() const {
  if (const LoDTensor* dense = tensor()) return *dense;
  if (const SelectedRows* sparse = selected_rows()) return sparse->value;
  return TableHandle(store()).Rows();
}

void Variable::SetValues(const Tensor& values) {
  if (empty()) Declare(VarKind::kLoDTensor);
  if (LoDTensor* dense = tensor()) {
    dense->set_values(values);
  } else if (SelectedRows* sparse = selected_rows()) {
    sparse->value = values;
    // The ids join the values on their place now, and not each time that they are fed.
    if (values.defined()) sparse->rows.MoveTo(values.place());
  } else {
    TableHandle(store()).ReplaceRows(values);
  }
}

Tensor Variable::ReadRows() const {
  if (const SelectedRows* sparse = selected_rows()) {
    return sparse->rows.defined() ? sparse->rows : Tensor(CPUPlace(), DType::kInt64, {0});
  }
  return TableHandle(store()).Keys();
}

void Variable::SetRows(const Tensor& rows) {
  Require(rows.dtype() == DType::kInt64 && rows.dims().rank() == 1,
          "rows must be a list of int64, not ", rows.dtype(), rows.dims());
  Declare(VarKind::kSelectedRows);
  if (SelectedRows* sparse = selected_rows()) {
    sparse->rows = rows;
    if (sparse->value.defined()) sparse->rows.MoveTo(sparse->value.place());
  } else {
    TableHandle(store()).ReplaceKeys(rows);
  }
}

int64_t Variable::height() const {
  if (const SelectedRows* sparse = selected_rows()) return sparse->height;
  return TableHandle(store()).height();
}

void Variable::SetHeight(int64_t height) {
  Require(height >= 0, "a height cannot be ", height);
  Declare(VarKind::kSelectedRows);
  if (SelectedRows* sparse = selected_rows()) {
    sparse->height = height;
  } else {
    TableHandle(store()).SetHeight(height);
  }
}

bool Variable::IsOn(Place place) const {
  if (const LoDTensor* dense = tensor()) return dense->IsOn(place);
  if (const SelectedRows* sparse = selected_rows()) {
    return sparse->rows.IsOn(place) && sparse->value.IsOn(place);
  }
  return empty() || store()->place() == place;
}

void Variable::MoveTo(Place place) {
  if (LoDTensor* dense = tensor()) return dense->MoveTo(place);
  ForEachTensor([&](Tensor& part) { part.MoveTo(place); });
  if (const std::shared_ptr<Store> held = store()) held->MoveTo(place);
}

}  // namespace sparsefluid
