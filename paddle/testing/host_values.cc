#include "paddle/testing/host_values.h"

#include <cmath>

namespace sparsefluid::op_testing {
namespace {

template <class To, class From>
std::vector<To> Converted(const Tensor& host) {
  const auto* const first = reinterpret_cast<const From*>(host.raw());
  return std::vector<To>(first, first + host.numel());
}

template <class To>
std::vector<To> ReadAs(const Tensor& values) {
  const Tensor host = values.CopyTo(CPUPlace());
  if (host.dtype() == DType::kFloat32) return Converted<To, float>(host);
  if (host.dtype() == DType::kFloat64) return Converted<To, double>(host);
  if (SizeOf(host.dtype()) == 8) return Converted<To, int64_t>(host);
  return SizeOf(host.dtype()) == 4 ? Converted<To, int32_t>(host) : Converted<To, uint8_t>(host);
}

template <class T, class AreClose>
std::optional<std::string> FirstUnlike(const Tensor& actual, const Tensor& expected,
                                       AreClose are_close) {
  const std::vector<T> ours = ReadAs<T>(actual);
  const std::vector<T> theirs = ReadAs<T>(expected);
  const auto [found, wanted] = std::ranges::mismatch(ours, theirs, are_close);
  if (found == ours.end()) return std::nullopt;
  const bool is_nan = std::isnan(*found) && std::isnan(*wanted);
  return Str("has ", *found, " at ", PositionIn(actual.dims(), found - ours.begin()),
             is_nan ? ", which only equal_nan allows" : Str(", but should have ", *wanted));
}

std::optional<std::string> DifferenceOfValues(const Tensor& actual, const Tensor& expected,
                                              const OutputCheck& check) {
  if (actual.dims() != expected.dims())
    return Str("has shape ", actual.dims(), ", but should have ", expected.dims());
  // An output may be a shape alone.
  if (actual.numel() == 0 || !(actual.defined() || expected.defined())) return std::nullopt;
  if (!actual.defined()) return "has no values";
  if (IsFloat(actual.dtype()) != IsFloat(expected.dtype()))
    return Str("is ", actual.dtype(), ", but should be ", expected.dtype());
  if (!IsFloat(actual.dtype())) return FirstUnlike<int64_t>(actual, expected, std::equal_to());
  return FirstUnlike<double>(actual, expected, [&](double found, double wanted) {
    if (std::isnan(wanted)) return check.equal_nan && std::isnan(found);
    if (std::isinf(wanted)) return found == wanted;
    return std::abs(found - wanted) <= check.absolute + check.relative * std::abs(wanted);
  });
}

Tensor WithoutSpareRows(const SelectedRows& sparse) {
  return sparse.value.SliceRows(0, std::min(sparse.count(), sparse.value_rows()));
}

}  // namespace

Variable DeepCopy(const Variable& value, Place place) {
  Variable copy = value.store() ? Variable(value.ReadSelectedRows()) : value;
  copy.ForEachTensor([&](Tensor& part) {
    if (part.defined()) part = part.CopyTo(place);
  });
  copy.MoveTo(place);
  return copy;
}

std::vector<double> NumbersOf(const Tensor& values) {
  return values.defined() ? ReadAs<double>(values) : std::vector<double>();
}

Tensor FloatsOf(const std::vector<double>& numbers, const Dims& dims, DType dtype) {
  if (dtype == DType::kFloat64) return Tensor::FromVector(numbers, dims);
  return Tensor::FromVector(std::vector<float>(numbers.begin(), numbers.end()), dims);
}

std::string PositionIn(const Dims& dims, int64_t offset) {
  std::vector<int64_t> coordinates(dims.rank());
  for (int axis = dims.rank() - 1; axis >= 0; offset /= dims[axis--]) {
    coordinates[axis] = offset % dims[axis];
  }
  return ToString(coordinates);
}

std::optional<std::string> DifferenceOf(const Variable& actual, const Variable& expected,
                                        const OutputCheck& check) {
  if (actual.kind() != expected.kind())
    return Str("is a ", actual.kind(), ", but should be a ", expected.kind());
  if (const LoDTensor* const dense = actual.tensor()) {
    const LoD::Levels lod = dense->lod().offsets();
    const LoD::Levels wanted = expected.tensor()->lod().offsets();
    if (lod != wanted) return Str("has the LoD ", lod, ", but should have ", wanted);
    return DifferenceOfValues(*dense, *expected.tensor(), check);
  }
  if (actual.height() != expected.height())
    return Str("has height ", actual.height(), ", but should have ", expected.height());
  if (const auto difference = DifferenceOfValues(actual.ReadRows(), expected.ReadRows(), check))
    return Str("has other ids: their list ", *difference);
  if (actual.selected_rows()->count() == 0) return std::nullopt;  // Its width may be unset.
  return DifferenceOfValues(WithoutSpareRows(*actual.selected_rows()),
                            WithoutSpareRows(*expected.selected_rows()), check);
}

}  // namespace sparsefluid::op_testing
