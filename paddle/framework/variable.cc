#include "paddle/framework/variable.h"

#include <mutex>

#include "paddle/framework/table.h"

namespace sparsefluid {
namespace {

template <template <class> class Lock, class Use>
auto WithTable(const Variable& variable, Use use) {
  const std::shared_ptr<Table> table = variable.table();
  Require(table != nullptr, "the variable holds no SelectedRows");
  const Lock<std::shared_mutex> lock(table->mutex());
  return use(*table);
}

}  // namespace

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

std::shared_ptr<Table> Variable::table() const {
  const auto* held = std::get_if<std::shared_ptr<Table>>(&value_);
  return held != nullptr ? *held : nullptr;
}

SelectedRows Variable::ReadSelectedRows() const {
  if (const SelectedRows* sparse = selected_rows()) return *sparse;
  return WithTable<std::shared_lock>(*this, [](const Table& held) {
    return SelectedRows{held.CopyKeys(), held.CopyRows(), held.height()};
  });
}

Tensor Variable::ReadValues() const {
  if (const LoDTensor* dense = tensor()) return *dense;
  if (const SelectedRows* sparse = selected_rows()) return sparse->value;
  return WithTable<std::shared_lock>(*this, [](const Table& held) { return held.CopyRows(); });
}

void Variable::SetValues(const Tensor& values) {
  if (empty()) Declare(VarKind::kLoDTensor);
  if (LoDTensor* dense = tensor()) {
    dense->set_values(values);
  } else if (SelectedRows* sparse = selected_rows()) {
    sparse->value = values;
  } else {
    WithTable<std::unique_lock>(*this, [&](Table& held) { held.ReplaceRows(values); });
  }
}

Tensor Variable::ReadRows() const {
  if (const SelectedRows* sparse = selected_rows()) {
    return sparse->rows.defined() ? sparse->rows : Tensor(CPUPlace(), DType::kInt64, {0});
  }
  return WithTable<std::shared_lock>(*this, [](const Table& held) { return held.CopyKeys(); });
}

void Variable::SetRows(const Tensor& rows) {
  Require(rows.dtype() == DType::kInt64 && rows.dims().rank() == 1,
          "rows must be a list of int64, not ", rows.dtype(), rows.dims());
  Declare(VarKind::kSelectedRows);
  if (SelectedRows* sparse = selected_rows()) {
    sparse->rows = rows;
  } else {
    WithTable<std::unique_lock>(*this, [&](Table& held) { held.ReplaceKeys(rows); });
  }
}

int64_t Variable::height() const {
  if (const SelectedRows* sparse = selected_rows()) return sparse->height;
  return WithTable<std::shared_lock>(*this, [](const Table& held) { return held.height(); });
}

void Variable::SetHeight(int64_t height) {
  Require(height >= 0, "a height cannot be ", height);
  Declare(VarKind::kSelectedRows);
  if (SelectedRows* sparse = selected_rows()) {
    sparse->height = height;
  } else {
    WithTable<std::unique_lock>(*this, [&](Table& held) { held.set_height(height); });
  }
}

void Variable::MoveTo(Place place) {
  if (LoDTensor* dense = tensor()) return dense->MoveTo(place);
  ForEachTensor([&](Tensor& part) { part.MoveTo(place); });
  if (const std::shared_ptr<Table> held = table(); held && held->place() != place) {
    const std::unique_lock lock(held->mutex());
    held->MoveTo(place);
  }
}

}  // namespace sparsefluid
