// Text to keys, in bulk.
#include <nanobind/stl/tuple.h>

#include <charconv>

#include "paddle/base/error.h"
#include "paddle/base/features.h"
#include "paddle/base/id_spellings.h"
#include "paddle/base/written_lists.h"
#include "paddle/platform/parallel.h"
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

// Returns convert(i) for each i of [0, count), or throws the error of the first that has one.
template <class Convert>
auto MapInParallel(int64_t count, const Convert& convert) {
  std::vector<decltype(convert(0))> results(count);
  const auto map = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) results[i] = convert(i);
  };
  try {
    const nb::gil_scoped_release release;
    ParallelFor(count, 4096, map);
  } catch (const Error&) {
    map(0, count);  // Which thread failed first is a matter of timing.
  }
  return HandOver(std::move(results));
}

template <class Convert>
auto MapTexts(const List<int64_t>& offsets, const List<uint8_t>& bytes, const Convert& convert) {
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const Span<const int64_t> at = View(offsets);
  return MapInParallel(std::max<int64_t>(at.size - 1, 0),
                       [&](int64_t i) { return convert(all.substr(at[i], at[i + 1] - at[i])); });
}

Result<int64_t> HashTexts(const std::string& name_space, const List<int64_t>& offsets,
                          const List<uint8_t>& bytes) {
  return MapTexts(offsets, bytes, KeyHasher(name_space));
}

template <class Integer>
int64_t HashOfDigits(const KeyHasher& hash, Integer integer) {
  char digits[20];
  return hash({digits, std::to_chars(digits, std::end(digits), integer).ptr});
}

template <class Integer>
Result<int64_t> HashIntegers(const std::string& name_space, const List<Integer>& integers) {
  const KeyHasher hash(name_space);
  const Span<const Integer> all = View(integers);
  return MapInParallel(all.size, [&](int64_t i) { return HashOfDigits(hash, all[i]); });
}

// Plain text and integers are hashed where they lie. `as_bytes(item, position)` spells the rest.
Result<int64_t> HashObjects(const std::string& name_space, const nb::list& items,
                            const nb::callable& as_bytes) {
  const KeyHasher hash(name_space);
  std::vector<int64_t> keys;
  keys.reserve(items.size());
  const auto hash_of = [&](nb::handle item) {
    if (PyUnicode_CheckExact(item.ptr())) {
      Py_ssize_t size = 0;
      const char* const text = PyUnicode_AsUTF8AndSize(item.ptr(), &size);
      if (text == nullptr) throw nb::python_error();
      return hash({text, static_cast<size_t>(size)});
    }
    if (PyLong_CheckExact(item.ptr())) {
      int overflow = 0;
      const int64_t integer = PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
      if (overflow == 0) return HashOfDigits(hash, integer);
    }
    const auto spelt = nb::cast<nb::bytes>(as_bytes(item, keys.size()));
    return hash({spelt.c_str(), spelt.size()});
  };
  // By position, since `as_bytes` runs Python, which may change the list.
  while (keys.size() < items.size()) keys.push_back(hash_of(nb::object(items[keys.size()])));
  return HandOver(std::move(keys));
}

IdFeature MakeIdFeature(const std::string& name_space, KeyRule rule, bool keeps_zeros) {
  return IdFeature(name_space, rule, keeps_zeros ? IdContent::kVersions : IdContent::kAny);
}

Result<int64_t> IdKeys(const std::string& name_space, KeyRule rule, bool keeps_zeros,
                       const List<int64_t>& offsets, const List<uint8_t>& bytes) {
  const IdFeature feature = MakeIdFeature(name_space, rule, keeps_zeros);
  return MapTexts(offsets, bytes, [&](std::string_view cell) { return feature.KeyOf(cell); });
}

Result<double> ParseNumbers(const List<int64_t>& offsets, const List<uint8_t>& bytes) {
  return MapTexts(offsets, bytes, ParseNumber);
}

std::pair<Result<int64_t>, Result<int64_t>> BagKeys(const std::string& name_space, KeyRule rule,
                                                    bool keeps_zeros, const std::string& separator,
                                                    const List<int64_t>& offsets,
                                                    const List<uint8_t>& bytes) {
  const IdFeature feature = MakeIdFeature(name_space, rule, keeps_zeros);
  std::vector<int64_t> keys;
  std::vector<int64_t> ends = {0};
  ForEachText(offsets, bytes, [&](std::string_view cell) {
    feature.AppendBag(cell, separator, keys);
    ends.push_back(std::ssize(keys));
  });
  return {HandOver(std::move(keys)), HandOver(std::move(ends))};
}

// Texts that are gathered for an Arrow array.
struct PackedTexts {
  void Add(std::string_view text) {
    bytes.insert(bytes.end(), text.begin(), text.end());
    offsets.push_back(std::ssize(bytes));
  }
  std::pair<Result<int64_t>, Result<uint8_t>> Take() {
    return {HandOver(std::move(offsets)), HandOver(std::move(bytes))};
  }

  std::vector<int64_t> offsets = {0};
  std::vector<uint8_t> bytes;
};

// An empty separator means that each cell has one id.
auto IdTexts(KeyRule rule, const std::string& separator, const List<int64_t>& offsets,
             const List<uint8_t>& bytes) {
  const IdFeature feature("", rule);
  PackedTexts ids;
  const auto add = [&](std::string_view cell) {
    if (feature.KeyOf(cell) != kMissingKey) ids.Add(IdIn(cell, rule));
  };
  ForEachText(offsets, bytes, [&](std::string_view cell) {
    if (separator.empty()) return add(cell);
    const IdFault fault = SplitBag(cell, separator, rule, add);
    Require(fault == IdFault::kNone, "the cell \"", cell, "\" ", Describe(fault));
  });
  return ids.Take();
}

// Returns the text that rule 3 hashes for each of those ids, which must be trimmed.
auto StandardSpellings(const List<int64_t>& offsets, const List<uint8_t>& bytes) {
  PackedTexts spellings;
  SpellingBuffer buffer;
  ForEachText(offsets, bytes, [&](std::string_view id) {
    spellings.Add(id.empty() ? id : InStandardSpelling(id, false, buffer).text);
  });
  return spellings.Take();
}

// Returns where each cell's items start, the items, and whether any cell is a list. Only literals
// in square brackets make one, since "[REC]" may be an item. Any other cell is its own one item.
auto SplitWrittenLists(const List<int64_t>& offsets, const List<uint8_t>& bytes) {
  std::vector<int64_t> starts = {0};
  PackedTexts items;
  bool has_lists = false;
  ForEachText(offsets, bytes, [&](std::string_view cell) {
    const std::string_view text = IdIn(cell);
    const WrittenList list = text.starts_with('[') ? KindOfWrittenList(text) : WrittenList::kNone;
    if (list == WrittenList::kAbridged) Fail("a cell ", Describe(IdFault::kAbridged));
    if (list == WrittenList::kLiterals) {
      has_lists = true;
      ForEachWrittenItem(text, [&](std::string_view item) { items.Add(item); });
    } else {
      items.Add(cell);
    }
    starts.push_back(std::ssize(items.offsets) - 1);
  });
  return std::tuple(HandOver(std::move(starts)), items.Take(), has_lists);
}

Result<int64_t> BucketKeys(const std::string& name_space, const List<double>& edges,
                           const List<double>& numbers) {
  const NumberFeature feature(name_space, {View(edges).begin(), View(edges).end()});
  const Span<const double> all = View(numbers);
  return MapInParallel(all.size, [&](int64_t i) { return feature.KeyOf(all[i]); });
}

}  // namespace

void BindKeys(nb::module_& m) {
  nb::enum_<KeyRule>(m, "KeyRule")
      .value("UNSTATED", KeyRule::kUnstated)
      .value("VERSION_1", KeyRule::kVersion1)
      .value("VERSION_2", KeyRule::kVersion2)
      .value("VERSION_3", KeyRule::kVersion3);
  m.def("hash_texts", HashTexts);
  m.def("hash_integers", HashIntegers<int64_t>);
  m.def("hash_unsigned_integers", HashIntegers<uint64_t>);
  m.def("hash_objects", HashObjects);
  m.def("id_keys", IdKeys);
  m.def("bag_keys", BagKeys);
  m.def("id_texts", IdTexts);
  m.def("standard_spellings", StandardSpellings);
  m.def("split_written_lists", SplitWrittenLists);
  m.def("parse_numbers", ParseNumbers);
  m.def("bucket_keys", BucketKeys);
}

}  // namespace sparsefluid::pybind
