#include <nanobind/stl/filesystem.h>

#include "paddle/executor/saved_model.h"
#include "paddle/io/input.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {

void BindFiles(nb::module_& m) {
  using Path = std::filesystem::path;
  using Names = std::vector<std::string>;
  m.def("checksum_of_file", ChecksumOfFile, kWithoutGil);
  m.def("path_inside", PathInside);

  nb::class_<VarFiles>(m, "VarFiles")
      .def(nb::init<Path, std::string, std::vector<VarDesc>, bool>())
      .def("save", SaveVars, kWithoutGil)
      .def("load", LoadVars, kWithoutGil);

  nb::class_<Model>(m, "Model")
      .def_ro("program", &Model::program, nb::rv_policy::copy)
      .def_ro("feeds", &Model::feeds)
      .def_ro("fetches", &Model::fetches)
      .def_ro("checksums", &Model::checksums)
      .def("problems",
           [](const Model& model, const ModelFiles& files) { return ProblemsOf(model, files); });
  nb::class_<ModelFiles>(m, "ModelFiles")
      .def(nb::init<Path, std::string, std::string>())
      .def(
          "save",
          [](const ModelFiles& files, const Program& program, const Names& feeds,
             const Names& fetches, const std::optional<Scope>& scope) {
            SaveModel(files, program, {feeds, fetches}, scope ? &*scope : nullptr);
          },
          nb::arg("program"), nb::arg("feeds"), nb::arg("fetches"), nb::arg("scope").none(),
          kWithoutGil)
      .def("read", ReadModel)
      .def("load", LoadModel, kWithoutGil);
}

}  // namespace sparsefluid::pybind
