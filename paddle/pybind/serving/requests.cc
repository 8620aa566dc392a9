// The server's requests and answers: JSON that goes to a model with no Python object for a cell.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "paddle/pybind/arrays.h"
#include "paddle/pybind/lists.h"
#include "paddle/serving/posted_rows.h"
#include "paddle/serving/posted_tensors.h"
#include "paddle/serving/served_model.h"

namespace sparsefluid::pybind {
namespace {

using serving::JsonValue;
using serving::PostedRows;
using serving::Refusal;

// A value that keeps its document alive.
struct HeldJson {
  std::shared_ptr<const serving::JsonDocument> document;
  const JsonValue* value;

  const JsonValue& As(JsonValue::Kind kind) const {
    Require(value->kind() == kind, "the JSON value is of another kind");
    return *value;
  }
};

nb::str StringOf(std::string_view text) { return nb::str(text.data(), text.size()); }

// Returns what `json.loads` would with `parse_int=str` and `parse_float=str`.
nb::object ObjectOf(const JsonValue& value) {
  switch (value.kind()) {
    case JsonValue::Kind::kNull:
      return nb::none();
    case JsonValue::Kind::kBool:
      return nb::bool_(value.text() == "true");
    case JsonValue::Kind::kNumber:
      if (value.text().back() > '9') return nb::float_(StringOf(value.text()));
      [[fallthrough]];
    case JsonValue::Kind::kString:
      return StringOf(value.text());
    case JsonValue::Kind::kBrokenString:
      serving::Refuse(Refusal::kBadContent, value, " is not Unicode: it has lone surrogates");
    case JsonValue::Kind::kList: {
      nb::list items;
      for (const JsonValue& item : value) items.append(ObjectOf(item));
      return items;
    }
    default:
      nb::dict fields;
      for (const JsonValue& field : value) fields[StringOf(field.name())] = ObjectOf(field);
      return fields;
  }
}

// Returns the Python type that ObjectOf gives a value, with text for every number.
nb::handle TypeOf(const HeldJson& json) {
  using enum JsonValue::Kind;
  const JsonValue::Kind kind = json.value->kind();
  PyTypeObject* const type = kind == kNull     ? Py_TYPE(Py_None)
                             : kind == kBool   ? &PyBool_Type
                             : kind == kList   ? &PyList_Type
                             : kind == kObject ? &PyDict_Type
                                               : &PyUnicode_Type;
  return reinterpret_cast<PyObject*>(type);
}

class RowReaderWithFold {
 public:
  RowReaderWithFold(const data::SampleReader& encoder, nb::callable fold)
      : fold_(std::move(fold)),
        reader_(encoder.recipe(), [this](std::string_view name) { return Folded(name); }) {}

  std::tuple<nb::bytes, int64_t, int64_t> Score(const serving::ServedModel& model,
                                                const HeldJson& rows,
                                                const HeldJson* shared) const {
    const serving::PostedScores scores =
        WithoutGil([&] { return ScoreAsJson(model, Read(rows, shared)); });
    return {BytesOf(scores.json), scores.ids, scores.unknown_ids};
  }

  // Returns a dict for each row and one for the shared cells, by the recipe's names.
  std::pair<nb::list, nb::dict> AsDicts(const HeldJson& rows, const HeldJson* shared) const {
    const PostedRows posted = WithoutGil([&] { return Read(rows, shared); });
    return {DictsOf(posted.own), nb::cast<nb::dict>(DictsOf(posted.shared)[0])};
  }

 private:
  std::string Folded(std::string_view name) const {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<std::string>(fold_(name));
  }

  PostedRows Read(const HeldJson& rows, const HeldJson* shared) const {
    return reader_.Read(rows.As(JsonValue::Kind::kList),
                        shared != nullptr ? &shared->As(JsonValue::Kind::kObject) : nullptr,
                        [this](std::string_view name) { return Folded(name); });
  }

  nb::list DictsOf(const PostedRows::Block& block) const {
    std::vector<nb::str> names;
    for (const int64_t column : block.columns)
      names.push_back(StringOf(reader_.recipe().columns[column].name));
    nb::list rows;
    for (int64_t row = 0; row < block.rows; ++row) {
      nb::dict cells;
      for (size_t at = 0; at < names.size(); ++at) {
        if (const JsonValue* const cell = block.cell(row, at)) cells[names[at]] = ObjectOf(*cell);
      }
      rows.append(cells);
    }
    return rows;
  }

  nb::callable fold_;
  serving::PostedRowReader reader_;
};

void TranslateRefusal(const std::exception_ptr& thrown, void* type) try {
  std::rethrow_exception(thrown);
} catch (const Refusal& refusal) {
  const auto status = static_cast<int>(refusal.status());
  PyErr_SetObject(static_cast<PyObject*>(type),
                  nb::make_tuple(status, LenientText(refusal.what())).ptr());
}

void BindJsonValue(nb::module_& m) {
  nb::class_<HeldJson>(m, "JsonValue")
      .def("__init__",
           [](HeldJson* self, const nb::bytes& body) {
             const std::string_view text(body.c_str(), body.size());
             const auto document =
                 WithoutGil([&] { return std::make_shared<const serving::JsonDocument>(text); });
             new (self) HeldJson{document, &document->root()};
           })
      .def_prop_ro("type", TypeOf, nb::sig("def type(self) -> builtins.type"))
      .def_prop_ro(
          "size",
          [](const HeldJson& self) { return self.value->is_container() ? self.value->size() : 0; })
      .def("fields",
           [](const HeldJson& self) {
             nb::typed<nb::dict, nb::str, HeldJson> fields;
             for (const JsonValue& field : self.As(JsonValue::Kind::kObject))
               fields[StringOf(field.name())] = HeldJson{self.document, &field};
             return fields;
           })
      .def(
          "to_python", [](const HeldJson& self) { return ObjectOf(*self.value); },
          nb::sig("def to_python(self) -> typing.Any"))
      // Returns the feed, the size of its first dimension, and PostedFeed's `longest`.
      .def(
          "to_feed",
          [](const HeldJson& self, const VarDesc& declared) {
            const auto [value, longest] = FeedFromJson(*self.value, declared);
            return std::tuple(Variable(value), value.dims()[0], longest);
          },
          kWithoutGil);
}

}  // namespace

void BindRequests(nb::module_& m) {
  using namespace nb::literals;
  const nb::exception<Refusal> refusal(m, "Refusal");  // Its arguments are a status and a message.
  nb::register_exception_translator(TranslateRefusal, refusal.ptr());
  BindJsonValue(m);
  nb::class_<RowReaderWithFold>(m, "PostedRowReader")
      .def(nb::init<const data::SampleReader&, nb::callable>())
      .def("score", &RowReaderWithFold::Score, "model"_a, "rows"_a, "shared"_a.none())
      .def("as_dicts", &RowReaderWithFold::AsDicts, "rows"_a, "shared"_a.none());
  m.def("json_of", [](nb::handle values, const std::vector<List<int64_t>>& offsets) {
    LoD::Levels levels;
    for (const List<int64_t>& level : offsets)
      levels.emplace_back(level.data(), level.data() + level.size());
    const LoDTensor tensor(BorrowArray(values), levels.empty() ? LoD() : LoD(std::move(levels)));
    Require(tensor.IsOn(CPUPlace()), "the values must be on the host");
    return BytesOf(WithoutGil([&] { return serving::JsonOf(tensor); }));
  });
}

}  // namespace sparsefluid::pybind
