// Python's cells as the text that a CSV file would have, which is what the encoder reads.
#pragma once

#include "paddle/data/recipe.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {

// It takes the usual types of Python, NumPy and pandas, and gives each cell the text that it would
// get by way of Arrow. Every call needs the GIL.
class CellTexts {
 public:
  explicit CellTexts(const Recipe& recipe) : recipe_(recipe) {}

  // Adds a cell of that column of the recipe. Returns false for one that Python must convert.
  bool Add(nb::handle cell, int64_t column);
  // The views are valid until the next call of Add.
  std::vector<std::string_view> Views() const;

 private:
  bool AppendItems(nb::handle items, const Recipe::Column& column);
  bool Append(nb::handle cell, Recipe::Role role);
  bool AppendString(nb::handle string);
  bool AppendInteger(nb::handle integer);
  bool AppendNumber(double number, Recipe::Role role);
  bool AppendFloat32(float number, Recipe::Role role);
  bool AppendBytes(nb::handle bytes);
  bool AppendTime(nb::handle time);
  bool AppendDecimal(nb::handle decimal);
  void DropLastZeros();

  const Recipe& recipe_;
  std::string text_;
  std::vector<size_t> ends_;
};

}  // namespace sparsefluid::pybind
