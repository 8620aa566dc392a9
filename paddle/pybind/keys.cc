// Text to keys, in bulk.
#include "paddle/base/features.h"
#include "paddle/pybind/lists.h"

namespace sparsefluid::pybind {
namespace {

// Text i is bytes [offsets[i], offsets[i + 1]), as in an Arrow array.
template <class Use>
void ForEachText(const List<int64_t>& offsets, const List<uint8_t>& bytes, const Use& use) {
  const nb::gil_scoped_release release;
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const Span<const int64_t> at = View(offsets);
  for (int64_t i = 0; i + 1 < at.size; ++i) use(all.substr(at[i], at[i + 1] - at[i]));
}

template <class Convert>
auto MapTexts(const List<int64_t>& offsets, const List<uint8_t>& bytes, const Convert& convert) {
  std::vector<decltype(convert(""))> results;
  results.reserve(offsets.size());
  ForEachText(offsets, bytes, [&](std::string_view text) { results.push_back(convert(text)); });
  return HandOver(std::move(results));
}

Result<int64_t> HashTexts(const std::string& name_space, const List<int64_t>& offsets,
                          const List<uint8_t>& bytes) {
  return MapTexts(offsets, bytes, KeyHasher(name_space));
}

Result<int64_t> IdKeys(const std::string& name_space, KeyRule rule, const List<int64_t>& offsets,
                       const List<uint8_t>& bytes) {
  const IdFeature feature(name_space, rule);
  return MapTexts(offsets, bytes, [&](std::string_view cell) { return feature.KeyOf(cell); });
}

Result<double> ParseNumbers(const List<int64_t>& offsets, const List<uint8_t>& bytes) {
  return MapTexts(offsets, bytes, ParseNumber);
}

std::pair<Result<int64_t>, Result<int64_t>> BagKeys(const std::string& name_space, KeyRule rule,
                                                    const std::string& separator,
                                                    const List<int64_t>& offsets,
                                                    const List<uint8_t>& bytes) {
  const IdFeature feature(name_space, rule);
  std::vector<int64_t> keys;
  std::vector<int64_t> ends = {0};
  ForEachText(offsets, bytes, [&](std::string_view cell) {
    feature.AppendBag(cell, separator, keys);
    ends.push_back(std::ssize(keys));
  });
  return {HandOver(std::move(keys)), HandOver(std::move(ends))};
}

std::pair<Result<int64_t>, Result<uint8_t>> IdTexts(KeyRule rule, const std::string& separator,
                                                    const List<int64_t>& offsets,
                                                    const List<uint8_t>& bytes) {
  std::vector<int64_t> ends = {0};
  std::vector<uint8_t> text;
  ForEachText(offsets, bytes, [&](std::string_view cell) {
    ForEachIdIn(cell, separator, [&](std::string_view item) {
      const std::string_view id = IdIn(item, rule);
      text.insert(text.end(), id.begin(), id.end());
      ends.push_back(std::ssize(text));
    });
  });
  return {HandOver(std::move(ends)), HandOver(std::move(text))};
}

Result<int64_t> BucketKeys(const std::string& name_space, const List<double>& edges,
                           const List<double>& numbers) {
  const NumberFeature feature(name_space, {View(edges).begin(), View(edges).end()});
  std::vector<int64_t> keys(numbers.size());
  {
    const nb::gil_scoped_release release;
    std::transform(View(numbers).begin(), View(numbers).end(), keys.begin(),
                   [&](double number) { return feature.KeyOf(number); });
  }
  return HandOver(std::move(keys));
}

}  // namespace

void BindKeys(nb::module_& m) {
  nb::enum_<KeyRule>(m, "KeyRule")
      .value("VERSION_1", KeyRule::kVersion1)
      .value("VERSION_2", KeyRule::kVersion2);
  m.def("hash_texts", HashTexts);
  m.def("id_keys", IdKeys);
  m.def("bag_keys", BagKeys);
  m.def("id_texts", IdTexts);
  m.def("parse_numbers", ParseNumbers);
  m.def("bucket_keys", BucketKeys);
}

}  // namespace sparsefluid::pybind
