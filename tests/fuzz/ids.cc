#include "paddle/base/features.h"
#include "paddle/base/id_spellings.h"
#include "tests/fuzz/fuzz.h"

// An id has the key of the text that is shown for it, and that of its standard spelling.
void sparsefluid::Fuzz(const std::string& bytes) {
  const IdFeature feature("", KeyRule::kVersion3);
  SplitBag(bytes, "|", KeyRule::kVersion3, [&](std::string_view id) {
    SpellingBuffer buffer;
    const int64_t key = feature.Read(id).key;
    if (feature.Read(IdIn(id, KeyRule::kVersion3)).key != key ||
        feature.Read(InStandardSpelling(id, false, buffer).text).key != key) {
      std::abort();
    }
  });
}
