#include "paddle/framework/scope.h"
#include "paddle/pybind/arrays.h"

namespace sparsefluid::pybind {
namespace {

using Offsets = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct OnCpu : Place {
  OnCpu() : Place(CPUPlace()) {}
};

struct OnCuda : Place {
  explicit OnCuda(int index) : Place(CUDAPlace(index)) {}
};

LoD::Levels LevelsOf(const std::vector<Offsets>& arrays) {
  LoD::Levels levels;
  for (const Offsets& level : arrays)
    levels.emplace_back(level.data(), level.data() + level.size());
  return levels;
}

LoDTensor& Dense(Variable& variable) {
  variable.Declare(VarKind::kLoDTensor);
  return *variable.tensor();
}

void BindPlaces(nb::module_& m) {
  nb::class_<Place>(m, "Place")
      .def("__repr__", [](const Place& place) { return ToString(place); })
      .def(
          "__eq__", [](const Place& a, const Place& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Place& place) { return place.is_cpu() ? 0 : place.index + 1; });
  nb::class_<OnCpu, Place>(m, "CPUPlace", "The host's processors and memory.").def(nb::init<>());
  nb::class_<OnCuda, Place>(m, "CUDAPlace", "One GPU. Raises, saying why, if it cannot be used.")
      .def(nb::init<int>(), nb::arg("index") = 0);
}

}  // namespace

void BindValues(nb::module_& m) {
  BindPlaces(m);

  nb::enum_<VarKind>(m, "VarKind")
      .value("LOD_TENSOR", VarKind::kLoDTensor)
      .value("SELECTED_ROWS", VarKind::kSelectedRows);

  nb::class_<Tensor>(m, "Tensor")
      .def_static("borrow", BorrowArray, nb::arg("array").none())
      .def("copy_to", &Tensor::CopyTo)
      .def("numpy", ToNumpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"))
      .def("dlpack", ToDLPack, nb::sig("def dlpack(self) -> typing.Any"))
      .def_prop_ro("shape", [](const Tensor& tensor) {
        return std::vector(tensor.dims().begin(), tensor.dims().end());
      });

  nb::class_<Variable>(m, "Variable")
      .def(nb::init<>())
      .def_prop_ro("kind", &Variable::kind)
      .def("declare", &Variable::Declare)
      .def("values", &Variable::ReadValues)
      .def("set_values", &Variable::SetValues)
      .def("rows", &Variable::ReadRows)
      .def("set_rows", &Variable::SetRows)
      .def("height", &Variable::height)
      .def("set_height", &Variable::SetHeight)
      .def("offsets", [](Variable& variable) { return Dense(variable).lod().offsets(); })
      .def("lengths", [](Variable& variable) { return Dense(variable).lod().lengths(); })
      .def("set_offsets",
           [](Variable& variable, const std::vector<Offsets>& levels) {
             Dense(variable).set_lod(LoD(LevelsOf(levels)));
           })
      .def("set_lengths", [](Variable& variable, const std::vector<Offsets>& levels) {
        Dense(variable).set_lod(LoD::FromLengths(LevelsOf(levels)));
      });

  nb::class_<Scope>(m, "Scope")
      .def(nb::init<>())
      .def("var", &Scope::Var)
      .def("find_var",
           [](const Scope& scope, const std::string& name) {
             const std::shared_ptr<Variable> found = scope.FindVar(name);
             return found ? std::optional(found) : std::nullopt;
           })
      .def("local_names", &Scope::LocalNames)
      .def("new_scope", &Scope::NewScope)
      .def("drop_kids", &Scope::DropKids);
}

}  // namespace sparsefluid::pybind
