#include "paddle/data/cells.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "paddle/base/error.h"
#include "paddle/base/features.h"

namespace sparsefluid::data {
namespace {

template <class... Arguments>
std::string_view Written(Cells::Buffer& buffer, Arguments... arguments) {
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), arguments...).ptr};
}

template <class Float>
bool IsWhole(Float number) {
  return std::floor(number) == number && std::abs(number) < Float{0x1p63};
}

// A whole number as an integer, and any other as Arrow writes it. Stored models depend on that.
template <class Float>
std::string_view FloatText(Float number, Cells::Buffer& buffer) {
  if (std::isnan(number)) return {};
  if (IsWhole(number)) return Written(buffer, static_cast<int64_t>(number));
  const std::string_view text = Written(buffer, number, std::chars_format::scientific);
  if (std::isinf(number)) return text;
  const size_t digits = text.find('e') + 2;
  int size = 0;
  std::from_chars(text.data() + digits, text.data() + text.size(), size);
  if (size <= (text[digits - 1] == '-' ? 6 : 9)) {
    return Written(buffer, number, std::chars_format::fixed);
  }
  return {buffer.data(), std::to_chars(buffer.begin() + digits, buffer.end(), size).ptr};
}

}  // namespace

Cells::Cells(const ArrowSchema& schema, const ArrowArray& array, int64_t first)
    : offset_(array.offset + first) {
  const std::string_view format = schema.format;
  const auto is_one_of = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format) != std::string_view::npos;
  };
  constexpr std::pair<std::string_view, Kind> kKinds[] = {
      {"n", Kind::kNull},      {"u", Kind::kText},      {"z", Kind::kText},
      {"U", Kind::kLargeText}, {"Z", Kind::kLargeText}, {"vu", Kind::kTextView},
      {"vz", Kind::kTextView}, {"+l", Kind::kList},     {"+L", Kind::kLargeList},
      {"b", Kind::kBool},      {"f", Kind::kFloat},     {"g", Kind::kDouble}};
  if (is_one_of("cCsSiIlL")) {
    integer_format_ = format[0];
    kind_ = schema.dictionary != nullptr ? Kind::kDictionary : Kind::kInteger;
  } else if (format.starts_with("+w:")) {
    kind_ = Kind::kFixedList;
    std::from_chars(format.data() + 3, format.data() + format.size(), stride_);
  }
  for (const auto& [name, kind] : kKinds) kind_ = format == name ? kind : kind_;
  Require(kind_ != Kind::kStrided, "its Arrow format is \"", format, "\"; cast it to text");

  if (array.n_buffers > 0 && array.null_count != 0) validity_ = array.buffers[0];
  if (array.n_buffers > 1) data_ = array.buffers[1];
  if (array.n_buffers > 2) more_ = array.buffers + 2;
  if (is_list()) child_ = std::make_shared<Cells>(*schema.children[0], *array.children[0]);
  if (kind_ != Kind::kDictionary) return;
  child_ = std::make_shared<Cells>(*schema.dictionary, *array.dictionary);
  Require(!child_->is_list(), "it is a dictionary of lists; decode it");
}

std::string_view Cells::TextOf(double number, Buffer& buffer) { return FloatText(number, buffer); }

template <class Use>
auto Cells::WithInteger(int64_t i, Use use) const {
  switch (integer_format_) {
    case 'c':
      return use(int64_t{At<int8_t>(i)});
    case 'C':
      return use(int64_t{At<uint8_t>(i)});
    case 's':
      return use(int64_t{At<int16_t>(i)});
    case 'S':
      return use(int64_t{At<uint16_t>(i)});
    case 'i':
      return use(int64_t{At<int32_t>(i)});
    case 'I':
      return use(int64_t{At<uint32_t>(i)});
    case 'l':
      return use(At<int64_t>(i));
    default:
      return use(At<uint64_t>(i));
  }
}

double Cells::Number(int64_t row) const {
  const int64_t i = row + offset_;
  if (IsNull(i)) return std::numeric_limits<double>::quiet_NaN();
  switch (kind_) {
    case Kind::kBool:
      return BitAt(data_, i) ? 1 : 0;
    case Kind::kInteger:
      return WithInteger(i, [](auto n) { return static_cast<double>(n); });
    case Kind::kDictionary:
      return WithInteger(i, [&](int64_t n) { return child_->Number(n); });
    case Kind::kDouble:
      return At<double>(i);
    default:
      break;
  }
  // By way of its digits, so that it is in the same bucket as in a CSV file.
  Buffer buffer;
  return IsWhole(At<float>(i)) ? At<float>(i) : ParseNumber(Written(buffer, At<float>(i)));
}

// Nulls are often scattered, so no branch depends on them.
template <class T>
void Cells::NumbersOfType(int64_t first, Matrix<double> out) const {
  constexpr auto kBitsOfNan = std::bit_cast<uint64_t>(std::numeric_limits<double>::quiet_NaN());
  for (int64_t row = 0, i = first + offset_; row < out.rows; ++row, ++i) {
    const uint64_t kept = static_cast<uint64_t>(IsNull(i)) - 1;
    const auto bits = std::bit_cast<uint64_t>(static_cast<double>(At<T>(i)));
    *out.row(row) = std::bit_cast<double>((bits & kept) | (kBitsOfNan & ~kept));
  }
}

void Cells::Numbers(int64_t first, Matrix<double> out) const {
  if (kind_ == Kind::kDouble) return NumbersOfType<double>(first, out);
  if (kind_ == Kind::kInteger && integer_format_ == 'l') return NumbersOfType<int64_t>(first, out);
  if (kind_ == Kind::kInteger && integer_format_ == 'i') return NumbersOfType<int32_t>(first, out);
  for (int64_t row = 0; row < out.rows; ++row) *out.row(row) = Number(first + row);
}

bool Cells::IsRoundedNumber(double number) {
  return std::isfinite(number) && std::abs(number) >= 0x1p53;
}

bool Cells::IsRounded(int64_t row) const {
  const int64_t i = row + offset_;
  if (!has_floats() || IsNull(i)) return false;
  if (kind_ == Kind::kDictionary) {
    return WithInteger(i, [&](int64_t n) { return child_->IsRounded(n); });
  }
  if (kind_ == Kind::kDouble) return IsRoundedNumber(At<double>(i));
  return std::isfinite(At<float>(i)) && std::abs(At<float>(i)) >= 0x1p24F;
}

std::pair<int64_t, int64_t> Cells::ItemsOf(int64_t row) const {
  const int64_t i = row + offset_;
  if (IsNull(i)) return {};
  if (kind_ == Kind::kFixedList) return {i * stride_, (i + 1) * stride_};
  if (kind_ == Kind::kList) return {At<int32_t>(i), At<int32_t>(i + 1)};
  return {At<int64_t>(i), At<int64_t>(i + 1)};
}

std::string_view Cells::AnyText(int64_t row, Buffer& buffer) const {
  const int64_t i = row + offset_;
  if (IsNull(i)) return {};
  switch (kind_) {
    case Kind::kLargeText:
      return TextAt<int64_t>(i);
    case Kind::kTextView:
      return ViewAt(i);
    case Kind::kDictionary:
      return WithInteger(i, [&](int64_t n) { return child_->Text(n, buffer); });
    case Kind::kBool:
      return BitAt(data_, i) ? "true" : "false";
    case Kind::kInteger:
      return WithInteger(i, [&](auto n) { return Written(buffer, n); });
    case Kind::kFloat:
      return FloatText(At<float>(i), buffer);
    case Kind::kDouble:
      return FloatText(At<double>(i), buffer);
    default:
      return {};
  }
}

// A view is its length, and then the text itself if that fits, or else where it is.
std::string_view Cells::ViewAt(int64_t i) const {
  constexpr int32_t kLongestInline = 12;
  const int32_t* const view = static_cast<const int32_t*>(data_) + 4 * i;
  const char* const text = view[0] <= kLongestInline
                               ? reinterpret_cast<const char*>(view + 1)
                               : static_cast<const char*>(more_[view[2]]) + view[3];
  return {text, static_cast<size_t>(view[0])};
}

}  // namespace sparsefluid::data
