#include "paddle/pybind/serving/cell_texts.h"

// It needs Python.h first.
#include <datetime.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "paddle/data/cells.h"

namespace sparsefluid::pybind {
namespace {

using Role = Recipe::Role;

enum class CellType {
  kOther,
  kMissing,
  kBool,
  kInteger,
  kFloat32,
  kBytes,
  kWrittenByStr,
  kTime,
  kDecimal,
  kCollection,
  kArray,
};

// A type is known by its name, so that none of these libraries has to be imported.
CellType CellTypeNamed(std::string_view name) {
  using enum CellType;
  static const std::map<std::string_view, CellType> kTypes = {{"builtins.NoneType", kMissing},
                                                              {"pandas.NAType", kMissing},
                                                              {"pandas.NaTType", kMissing},
                                                              {"builtins.bool", kBool},
                                                              {"numpy.bool", kBool},
                                                              {"numpy.bool_", kBool},
                                                              {"builtins.int", kInteger},
                                                              {"numpy.int8", kInteger},
                                                              {"numpy.int16", kInteger},
                                                              {"numpy.int32", kInteger},
                                                              {"numpy.int64", kInteger},
                                                              {"numpy.longlong", kInteger},
                                                              {"numpy.uint8", kInteger},
                                                              {"numpy.uint16", kInteger},
                                                              {"numpy.uint32", kInteger},
                                                              {"numpy.uint64", kInteger},
                                                              {"numpy.ulonglong", kInteger},
                                                              {"numpy.float32", kFloat32},
                                                              {"builtins.bytes", kBytes},
                                                              {"uuid.UUID", kWrittenByStr},
                                                              {"datetime.date", kWrittenByStr},
                                                              {"datetime.datetime", kTime},
                                                              {"pandas.Timestamp", kTime},
                                                              {"decimal.Decimal", kDecimal},
                                                              {"builtins.list", kCollection},
                                                              {"builtins.tuple", kCollection},
                                                              {"builtins.set", kCollection},
                                                              {"builtins.frozenset", kCollection},
                                                              {"numpy.ndarray", kArray}};
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? kOther : found->second;
}

CellType CellTypeOf(nb::handle cell) {
  // The GIL guards the list. It keeps its types alive, so that no other gets the same address.
  static std::vector<std::pair<PyObject*, CellType>> known;
  const nb::handle type = cell.type();
  for (const auto& [seen, found] : known) {
    if (seen == type.ptr()) return found;
  }
  const std::string module = nb::str(nb::getattr(type, "__module__", nb::none())).c_str();
  const CellType found = CellTypeNamed(module.substr(0, module.find('.')) + "." +
                                       nb::str(type.attr("__name__")).c_str());
  if (found != CellType::kOther) known.emplace_back(type.inc_ref().ptr(), found);
  return found;
}

// Returns the array's items, or an invalid object if Python's types would change their text.
nb::object ItemsInArray(nb::handle array) {
  static const nb::handle kDType = PyUnicode_InternFromString("dtype"),
                          kChar = PyUnicode_InternFromString("char"),
                          kToList = PyUnicode_InternFromString("tolist");
  const char code = nb::cast<char>(array.attr(kDType).attr(kChar));
  if (code != 'f' && std::string_view("?bBhHiIlLqQdUO").find(code) == std::string_view::npos)
    return {};
  const nb::object items = array.attr(kToList)();
  if (!PyList_CheckExact(items.ptr())) return {};  // It has no dimension.
  return code == 'f' ? nb::borrow(array) : items;
}

}  // namespace

bool CellTexts::Add(nb::handle cell, int64_t column) try {
  constexpr size_t kUsualBytes = 512;
  if (ends_.empty()) {
    ends_.reserve(recipe_.columns.size());
    text_.reserve(kUsualBytes);
  }
  const Recipe::Column& declared = recipe_.columns[column];
  const bool is_bag = declared.role == Role::kBag && !PyUnicode_Check(cell.ptr());
  const CellType type = is_bag ? CellTypeOf(cell) : CellType::kOther;
  const bool is_added = type == CellType::kCollection ? AppendItems(cell, declared)
                        : type == CellType::kArray    ? AppendItems(ItemsInArray(cell), declared)
                                                      : Append(cell, declared.role);
  ends_.push_back(text_.size());
  return is_added;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  return false;
}

std::vector<std::string_view> CellTexts::Views() const {
  std::vector<std::string_view> views;
  views.reserve(ends_.size());
  for (size_t begin = 0; const size_t end : ends_) {
    views.emplace_back(text_.data() + begin, end - begin);
    begin = end;
  }
  return views;
}

bool CellTexts::AppendItems(nb::handle items, const Recipe::Column& column) {
  // An item might end in a part of a longer separator.
  if (!items.is_valid() || column.separator.size() != 1) return false;
  const size_t begin = text_.size();
  for (const nb::handle item : items) {
    if (!Append(item, column.role)) return false;
    text_ += column.separator[0];
  }
  // Once the items are joined, a list that is written in one of them would not be seen.
  return std::ranges::none_of(std::string_view("[{("), [&](char bracket) {
    return text_.find(bracket, begin) != std::string::npos;
  });
}

bool CellTexts::Append(nb::handle cell, Role role) {
  PyObject* const object = cell.ptr();
  if (PyUnicode_CheckExact(object)) return AppendString(cell);
  if (PyLong_CheckExact(object)) return AppendInteger(cell);
  if (PyFloat_Check(object)) return AppendNumber(PyFloat_AsDouble(object), role);
  if (PyUnicode_Check(object)) return AppendString(cell);
  switch (CellTypeOf(cell)) {
    case CellType::kMissing:
      return true;
    case CellType::kBool:
      text_ += PyObject_IsTrue(object) == 1 ? "true" : "false";
      return true;
    case CellType::kInteger:
      return AppendInteger(nb::int_(cell));
    case CellType::kFloat32:
      return AppendFloat32(static_cast<float>(PyFloat_AsDouble(object)), role);
    case CellType::kBytes:
      return AppendBytes(cell);
    case CellType::kWrittenByStr:
      return AppendString(nb::str(cell));
    case CellType::kTime:
      return AppendTime(cell);
    case CellType::kDecimal:
      return AppendDecimal(cell);
    default:
      return false;
  }
}

bool CellTexts::AppendString(nb::handle string) {
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  if (text == nullptr) nb::raise_python_error();
  text_.append(text, size);
  return true;
}

bool CellTexts::AppendInteger(nb::handle integer) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) return AppendString(nb::str(integer));
  data::Cells::Buffer buffer;
  text_.append(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr);
  return true;
}

bool CellTexts::AppendNumber(double number, Role role) {
  data::Cells::Buffer buffer;
  if (role != Role::kNumber || std::isnan(number)) {
    text_ += data::Cells::TextOf(number, buffer);
    return !data::Cells::IsRoundedNumber(number);
  }
  // With an exponent, its point cannot be taken to mark thousands.
  text_.append(
      buffer.data(),
      std::to_chars(buffer.begin(), buffer.end(), number, std::chars_format::scientific).ptr);
  return true;
}

// It stands for its shortest digits, as in Cells::Number.
bool CellTexts::AppendFloat32(float number, Role role) {
  if (std::abs(number) >= (role == Role::kNumber ? 0x1p63F : 0x1p24F)) return false;
  double widened = number;
  if (std::isfinite(number) && std::floor(number) != number) {
    data::Cells::Buffer digits;
    std::from_chars(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr,
                    widened);
  }
  return AppendNumber(widened, role);
}

// Every key rule takes printable ASCII as text.
bool CellTexts::AppendBytes(nb::handle bytes) {
  const auto held = nb::borrow<nb::bytes>(bytes);
  const std::string_view text(held.c_str(), held.size());
  text_ += text;
  return std::ranges::all_of(text, [](char c) { return ' ' <= c && c <= '~'; });
}

bool CellTexts::AppendTime(nb::handle time) {
  if (PyDateTimeAPI == nullptr) PyDateTime_IMPORT;
  const bool is_of_pandas = !PyDateTime_CheckExact(time.ptr());
  if (is_of_pandas && nb::cast<int>(time.attr("nanosecond")) != 0) return false;
  const bool has_zone = PyDateTime_DATE_GET_TZINFO(time.ptr()) != Py_None;
  if (has_zone && time.attr("utcoffset")().is_none()) return false;
  const nb::object held =
      has_zone ? time.attr("astimezone")(nb::handle(PyDateTime_TimeZone_UTC)) : nb::borrow(time);
  PyObject* const it = held.ptr();
  if (is_of_pandas && nb::cast<int>(held.attr("year")) != PyDateTime_GET_YEAR(it)) return false;
  data::Cells::Buffer buffer;
  text_.append(
      buffer.data(),
      std::snprintf(buffer.data(), buffer.size(), "%04d-%02d-%02d %02d:%02d:%02d.%06d",
                    PyDateTime_GET_YEAR(it), PyDateTime_GET_MONTH(it), PyDateTime_GET_DAY(it),
                    PyDateTime_DATE_GET_HOUR(it), PyDateTime_DATE_GET_MINUTE(it),
                    PyDateTime_DATE_GET_SECOND(it), PyDateTime_DATE_GET_MICROSECOND(it)));
  DropLastZeros();
  if (has_zone) text_ += 'Z';
  return true;
}

// Arrow writes a zero, an exponent and very many digits in ways of its own.
bool CellTexts::AppendDecimal(nb::handle decimal) {
  constexpr size_t kMostCharacters = 38;
  const nb::str written(decimal);
  const std::string_view text = written.c_str();
  if (text.size() > kMostCharacters || text.find_first_not_of("-.0123456789") != text.npos ||
      (text.starts_with('-') && text.find_first_of("123456789") == text.npos)) {
    return false;
  }
  text_ += text;
  if (static_cast<int>(recipe_.key_rule) > 1 && text.find('.') != text.npos) DropLastZeros();
  return true;
}

// The text must end in a fraction.
void CellTexts::DropLastZeros() {
  text_.resize(text_.find_last_not_of('0') + 1);
  if (text_.back() == '.') text_.pop_back();
}

}  // namespace sparsefluid::pybind
