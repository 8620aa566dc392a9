#include "paddle/serving/posted_rows.h"
#include "paddle/serving/posted_tensors.h"
#include "tests/fuzz/fuzz.h"

namespace sparsefluid {
namespace {

using serving::JsonValue;

void ReadAsRows(const JsonValue& rows, const JsonValue* shared) try {
  using enum Recipe::Role;
  const auto fold = [](std::string_view name) { return std::string(name); };
  static const serving::PostedRowReader reader(
      {{{"user.id", "user.id", kId}, {"tags", "tags", kBag, "|"}, {"price", "price", kNumber}}},
      fold);
  const serving::PostedRows posted = reader.Read(rows, shared, fold);
  const bool is_whole = posted.own.rows == rows.size() &&
                        posted.own.columns.size() + posted.shared.columns.size() == 3 &&
                        posted.own.cells.size() == posted.own.columns.size() * rows.size() &&
                        std::ranges::count(posted.own.cells, nullptr) == 0;
  if (!is_whole) std::abort();
} catch (const serving::Refusal&) {
  return;
}

}  // namespace

// The text is read as rows, and as a feed of each kind, which must come back from its own JSON.
void Fuzz(const std::string& bytes) try {
  for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
    const VarDesc feed{.name = "feed", .dtype = dtype, .dims = {kUnknown, 2}, .lod_level = 1};
    CheckRoundTrip(bytes, [&](const std::string& text) {
      return serving::JsonOf(FeedFromJson(serving::JsonDocument(text).root(), feed).value);
    });
  }
  const serving::JsonDocument document(bytes);
  const JsonValue* shared = nullptr;
  for (const JsonValue& value : document.root()) {
    if (value.kind() == JsonValue::Kind::kObject) shared = &value;
    if (value.kind() == JsonValue::Kind::kList) ReadAsRows(value, shared);
  }
} catch (const serving::Refusal&) {
  return;
}

}  // namespace sparsefluid
