// Scores dicts and Arrow batches with a trainer's model.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>

#include <charconv>

#include "paddle/pybind/lists.h"
#include "paddle/serving/model_follower.h"

namespace sparsefluid::pybind {
namespace {

using serving::ModelFollower;
using serving::ServedModel;
using Role = Recipe::Role;

// Copies of the plain cells of some dicts, as the text that a CSV file would have. Any other cell
// is for Python to convert.
class Texts {
 public:
  bool Add(nb::handle cell, const Recipe::Column& column) {
    const bool is_plain =
        PyList_CheckExact(cell.ptr()) ? AppendItems(cell, column) : Append(cell, column.role);
    ends_.push_back(text_.size());
    return is_plain;
  }

  std::vector<std::string_view> Views() const {
    std::vector<std::string_view> views;
    views.reserve(ends_.size());
    for (size_t begin = 0; const size_t end : ends_) {
      views.emplace_back(text_.data() + begin, end - begin);
      begin = end;
    }
    return views;
  }

 private:
  bool AppendItems(nb::handle list, const Recipe::Column& column) {
    if (column.separator.size() != 1) return false;  // An item might end in a part of it.
    for (const nb::handle item : nb::borrow<nb::list>(list)) {
      const size_t begin = text_.size();
      if (!Append(item, column.role)) return false;
      // Once the items are joined, a list that is written in one of them would not be seen.
      if (text_.find_first_of("[{(", begin) != std::string::npos) return false;
      text_ += column.separator;
    }
    return true;
  }

  bool Append(nb::handle cell, Role role) {
    PyObject* const object = cell.ptr();
    data::Cells::Buffer buffer;
    if (PyUnicode_CheckExact(object)) {
      Py_ssize_t size = 0;
      const char* const text = PyUnicode_AsUTF8AndSize(object, &size);
      if (text == nullptr) {
        PyErr_Clear();
        return false;
      }
      text_.append(text, size);
    } else if (PyLong_CheckExact(object)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
      if (overflow != 0) return false;
      text_.append(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr);
    } else if (PyFloat_Check(object) && role == Role::kNumber) {
      // With an exponent, its point cannot be taken to mark thousands.
      text_.append(buffer.data(),
                   std::to_chars(buffer.begin(), buffer.end(), PyFloat_AsDouble(object),
                                 std::chars_format::scientific)
                       .ptr);
    } else if (PyFloat_Check(object)) {
      if (data::Cells::IsRoundedNumber(PyFloat_AsDouble(object))) return false;
      text_ += data::Cells::TextOf(PyFloat_AsDouble(object), buffer);
    } else if (PyBool_Check(object)) {
      text_ += object == Py_True ? "true" : "false";
    } else {
      return cell.is_none();
    }
    return true;
  }

  std::string text_;
  std::vector<size_t> ends_;
};

struct Scores {
  Result<double> values;  // Those of one row after another.
  int64_t version, ids, unknown_ids;
  bool has_remarks;                       // Whether some cell deserves an error or a warning.
  std::optional<int64_t> strange_column;  // One with many ids, none of which is known.
};

Scores Scored(const ServedModel& model, serving::Request& request, int64_t rows) {
  constexpr int64_t kEnoughIds = 100;
  std::vector<double> values(rows * model.heads());
  WithoutGil([&] { model.Score(request, values); });
  const auto [ids, unknown] = request.total();
  const bool has_remarks = std::ranges::any_of(request.remarks.all(), [&](const auto& noticed) {
    return noticed.remark == data::Remark::kBrackets ||
           request.remarks.FaultIn(noticed, model.recipe()) != nullptr;
  });
  Scores scores{HandOver(std::move(values)), model.version()->lineage().number, ids, unknown,
                has_remarks};
  for (int64_t i = 0; i < std::ssize(request.tallies); ++i) {
    const serving::Request::Tally tally = request.tallies[i];
    if (tally.ids >= kEnoughIds && tally.unknown == tally.ids) scores.strange_column = i;
  }
  return scores;
}

// For the models that read cells as one of them does. Its calls return nothing for what is not
// plain.
class NativeScorer {
 public:
  explicit NativeScorer(const ServedModel& model) {
    const std::vector<Recipe::Column>& columns = model.recipe().columns;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].is_feature()) features_.emplace_back(i, nb::cast(columns[i].name));
    }
  }

  std::optional<Scores> ScoreDicts(const ServedModel& model, const nb::list& rows,
                                   const nb::dict& shared) const {
    Texts of_shared, of_rows;
    std::vector<int64_t> shared_columns;
    if (!ReadShared(model, shared, of_shared, shared_columns)) return std::nullopt;
    int64_t count = 0;
    for (const nb::handle row : rows) {
      if (!PyDict_CheckExact(row.ptr())) return std::nullopt;
      auto next_shared = shared_columns.begin();
      for (const auto& [column, name] : features_) {
        const nb::handle cell = PyDict_GetItem(row.ptr(), name.ptr());
        const bool is_shared = next_shared != shared_columns.end() && *next_shared == column;
        next_shared += is_shared ? 1 : 0;
        if (is_shared == cell.is_valid()) return std::nullopt;
        if (!is_shared && !of_rows.Add(cell, model.recipe().columns[column])) return std::nullopt;
      }
      ++count;
    }
    const std::vector<std::string_view> shared_cells = of_shared.Views(), cells = of_rows.Views();
    serving::Request& request = RequestWith(model, shared_columns, shared_cells);
    model.features().SetFrom(cells, request.columns);
    return Scored(model, request, count);
  }

  // `positions` has each of the recipe's columns in the batch, or -1.
  std::optional<Scores> ScoreBatch(const ServedModel& model, nb::handle batch,
                                   const std::vector<int64_t>& positions,
                                   const nb::dict& shared) const {
    Texts of_shared;
    std::vector<int64_t> shared_columns;
    if (!ReadShared(model, shared, of_shared, shared_columns)) return std::nullopt;
    const nb::object capsules = batch.attr("__arrow_c_array__")();
    const auto& schema = *static_cast<ArrowSchema*>(nb::cast<nb::capsule>(capsules[0]).data());
    const auto& array = *static_cast<ArrowArray*>(nb::cast<nb::capsule>(capsules[1]).data());
    const std::vector<std::string_view> shared_cells = of_shared.Views();
    serving::Request& request = RequestWith(model, shared_columns, shared_cells);
    for (const auto& [column, name] : features_) {
      if (request.columns[column] || positions.at(column) < 0) continue;
      data::SetColumn(model.recipe().columns[column], schema, array, positions[column],
                      request.columns[column]);
    }
    return Scored(model, request, array.length);
  }

 private:
  bool ReadShared(const ServedModel& model, const nb::dict& shared, Texts& texts,
                  std::vector<int64_t>& columns) const {
    if (shared.empty()) return true;
    for (const auto& [column, name] : features_) {
      const nb::handle cell = PyDict_GetItem(shared.ptr(), name.ptr());
      if (!cell.is_valid()) continue;
      if (!texts.Add(cell, model.recipe().columns[column])) return false;
      columns.push_back(column);
    }
    return columns.size() == shared.size() && columns.size() < features_.size();
  }

  static serving::Request& RequestWith(const ServedModel& model,
                                       const std::vector<int64_t>& shared_columns,
                                       const std::vector<std::string_view>& cells) {
    serving::Request& request = serving::Request::OfThisThread(model.recipe());
    for (size_t i = 0; i < cells.size(); ++i)
      request.columns[shared_columns[i]].emplace(&cells[i], 0);
    request.ShareColumns();
    return request;
  }

  std::vector<std::pair<int64_t, nb::object>> features_;
};

}  // namespace

void BindScoring(nb::module_& m) {
  nb::class_<ServedModel>(m, "ServedModel").def_prop_ro("version", [](const ServedModel& self) {
    return self.version();
  });
  nb::class_<ModelFollower>(m, "ModelFollower")
      .def(
          "__init__",
          [](ModelFollower* self, const std::filesystem::path& folder, bool verify) {
            new (self) ModelFollower(
                folder, verify ? compact::Verify::kAtOnce : compact::Verify::kOnFirstUse);
          },
          kWithoutGil)
      .def(nb::init<const FolderSnapshot&>(), kWithoutGil)
      .def("refresh", &ModelFollower::Refresh, kWithoutGil)
      .def("current", &ModelFollower::current)
      .def("problem", [](const ModelFollower& self) {
        const std::string problem = self.problem();
        return nb::bytes(problem.data(), problem.size());
      });
  nb::class_<Scores>(m, "Scores")
      .def_ro("values", &Scores::values, nb::rv_policy::reference)
      .def_ro("version", &Scores::version)
      .def_ro("ids", &Scores::ids)
      .def_ro("unknown_ids", &Scores::unknown_ids)
      .def_ro("has_remarks", &Scores::has_remarks)
      .def_ro("strange_column", &Scores::strange_column);
  nb::class_<NativeScorer>(m, "NativeScorer")
      .def(nb::init<const ServedModel&>())
      .def("score_dicts", &NativeScorer::ScoreDicts)
      .def("score_batch", &NativeScorer::ScoreBatch);
}

}  // namespace sparsefluid::pybind
