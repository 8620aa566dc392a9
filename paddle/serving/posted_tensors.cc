#include "paddle/serving/posted_tensors.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace sparsefluid::serving {
namespace {

class FeedReader {
 public:
  explicit FeedReader(const VarDesc& declared) : declared_(declared) {}

  PostedFeed Read(const JsonValue& rows) {
    if (!IsList(&rows)) RefuseFeed("it must be a list, with an entry for each row");
    items_ = {&rows};
    Descend();
    PostedFeed feed;
    LoD::Levels levels(declared_.lod_level, {0});
    for (std::vector<int64_t>& offsets : levels) {
      if (!std::ranges::all_of(items_, IsList))
        RefuseFeed("it has lod_level ", declared_.lod_level, ", so each row must be a list");
      for (const JsonValue* const list : items_) {
        offsets.push_back(offsets.back() + list->size());
        feed.longest = std::max(feed.longest, list->size());
      }
      Descend();
    }
    Dims dims{std::ssize(items_)};
    for (int axis = 1; axis < declared_.dims.rank(); ++axis) {
      if (!items_.empty() && !IsList(items_[0])) break;
      const int64_t size = SizeOfLists(declared_.dims[axis]);
      dims = dims.Append(size);
      if (declared_.dims[axis] < 0) feed.longest = std::max(feed.longest, size);
      Descend();
    }
    feed.value = {Values(dims), levels.empty() ? LoD() : LoD(std::move(levels))};
    return feed;
  }

 private:
  static bool IsList(const JsonValue* value) { return value->kind() == JsonValue::Kind::kList; }

  template <class... Parts>
  [[noreturn]] void RefuseFeed(const Parts&... why) const {
    Refuse(Refusal::kBadContent, "the feed \"", declared_.name, "\": ", why...);
  }

  // Replaces the items, which are lists, by theirs.
  void Descend() {
    std::vector<const JsonValue*> inner;
    for (const JsonValue* const list : items_) {
      for (const JsonValue& item : *list) inner.push_back(&item);
    }
    items_ = std::move(inner);
  }

  int64_t SizeOfLists(int64_t declared) const {
    const int64_t size = items_.empty() ? std::max<int64_t>(declared, 0) : items_[0]->size();
    const auto fits = [&](const JsonValue* item) { return IsList(item) && item->size() == size; };
    if (!std::ranges::all_of(items_, fits))
      RefuseFeed("its lists differ in length, but its shape is ", declared_.dims);
    return size;
  }

  Tensor Values(const Dims& dims) const {
    if (declared_.dtype == DType::kFloat32) return Converted<float>(dims);
    return declared_.dtype == DType::kFloat64 ? Converted<double>(dims) : Converted<int64_t>(dims);
  }

  template <class T>
  Tensor Converted(const Dims& dims) const {
    Tensor values(CPUPlace(), DTypeOf<T>(), dims);
    for (T* out = values.data<T>(); const JsonValue* const item : items_) Convert(*item, *out++);
    return values;
  }

  template <class Float>
  void Convert(const JsonValue& item, Float& out) const {
    if (item.kind() != JsonValue::Kind::kNumber) RefuseFeed("it must hold numbers, and not ", item);
    const std::string_view text = item.text();
    double number = 0;
    // from_chars gives no value for a number that rounds to zero or to infinity.
    if (std::from_chars(text.begin(), text.end(), number).ec != std::errc())
      number = std::strtod(std::string(text).c_str(), nullptr);
    out = static_cast<Float>(number);
    if (!std::isfinite(out)) RefuseFeed(item, " is not a finite ", declared_.dtype);
  }

  // Takes digits in quotes too, since JavaScript's numbers cannot hold every id.
  void Convert(const JsonValue& item, int64_t& out) const {
    const std::string_view text = item.is_container() ? "" : item.text();
    uint64_t bits = 0;
    const bool is_signed = text.starts_with('-');
    const auto [end, error] = is_signed ? std::from_chars(text.begin(), text.end(), out)
                                        : std::from_chars(text.begin(), text.end(), bits);
    if (error == std::errc::invalid_argument || end != text.end())
      RefuseFeed("it must hold integers, and not ", item);
    if (error != std::errc()) RefuseFeed("its integers must fit in 64 bits");
    if (!is_signed) out = static_cast<int64_t>(bits);
  }

  const VarDesc& declared_;
  std::vector<const JsonValue*> items_;  // Of one level of the lists.
};

class TensorWriter {
 public:
  explicit TensorWriter(const LoDTensor& value) : value_(value), levels_(value.lod().offsets()) {}

  std::string Write() && {
    constexpr int64_t kUsualBytesOfNumber = 22;
    json_.reserve(value_.numel() * kUsualBytesOfNumber);
    WriteList(0, 0, levels_.empty() ? value_.dims()[0] : std::ssize(levels_[0]) - 1);
    return std::move(json_);
  }

 private:
  // The levels of the LoD come first, and then the axes.
  void WriteList(int level, int64_t begin, int64_t end) {
    const int axis = level - static_cast<int>(levels_.size());
    json_ += '[';
    for (int64_t i = begin; i < end; ++i) {
      if (i > begin) json_ += ", ";
      if (axis < 0) {
        WriteList(level + 1, levels_[level][i], levels_[level][i + 1]);
      } else if (axis + 1 < value_.dims().rank()) {
        const int64_t size = value_.dims()[axis + 1];
        WriteList(level + 1, i * size, (i + 1) * size);
      } else {
        WriteElement(i);
      }
    }
    json_ += ']';
  }

  void WriteElement(int64_t i) {
    switch (value_.dtype()) {
      case DType::kFloat32:
        return WriteFloat(value_.data<float>()[i]);
      case DType::kFloat64:
        return WriteFloat(value_.data<double>()[i]);
      case DType::kInt32:
        return WriteDigits(value_.data<int32_t>()[i]);
      case DType::kInt64:
        return WriteDigits(value_.data<int64_t>()[i]);
      case DType::kUInt64:
        return WriteDigits(value_.data<uint64_t>()[i]);
      case DType::kBool:
        json_ += value_.raw()[i] != std::byte{0} ? "true" : "false";
    }
  }

  // A whole number gets ".0", so that a client which tells floats from integers sees a float.
  void WriteFloat(double number) {
    Require(std::isfinite(number), "JSON cannot hold ", number);
    const size_t begin = json_.size();
    WriteDigits(number);
    if (json_.find_first_of(".e", begin) == std::string::npos) json_ += ".0";
  }

  template <class Number>
  void WriteDigits(Number number) {
    char digits[32];
    json_.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
  }

  const LoDTensor& value_;
  LoD::Levels levels_;
  std::string json_;
};

}  // namespace

PostedFeed FeedFromJson(const JsonValue& rows, const VarDesc& declared) {
  return FeedReader(declared).Read(rows);
}

std::string JsonOf(const LoDTensor& value) {
  Require(value.dims().rank() > 0 && value.lod_fits(), "the tensor's LoD does not fit its rows");
  return TensorWriter(value).Write();
}

}  // namespace sparsefluid::serving
