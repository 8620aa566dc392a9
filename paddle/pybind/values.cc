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

// The offsets join the values on their place now, and not each time that the tensor is fed.
void SetLoD(Variable& variable, LoD lod) {
  LoDTensor& tensor = Dense(variable);
  if (tensor.defined()) lod.MoveTo(tensor.place());
  tensor.set_lod(std::move(lod));
}

// A table has locks to wait for. Anything else relies on the GIL.
template <class Result, class... Arguments, class Method>
auto MayWaitAs(Method method) {
  return [method](Variable& variable, Arguments... arguments) -> Result {
    std::optional<nb::gil_scoped_release> release;
    if (variable.table()) release.emplace();
    return (variable.*method)(arguments...);
  };
}
template <class Result>
auto MayWait(Result (Variable::*read)() const) {
  return MayWaitAs<Result>(read);
}
template <class Argument>
auto MayWait(void (Variable::*write)(Argument)) {
  return MayWaitAs<void, Argument>(write);
}

Tensor Flat(const Tensor& tensor, int64_t begin, int64_t end) {
  Require(0 <= begin && begin <= end && end <= tensor.numel(), "a tensor of shape ", tensor.dims(),
          " has no elements ", begin, " to ", end);
  return tensor.Reshaped({tensor.numel()}).SliceRows(begin, end);
}

void WriteAt(const Tensor& tensor, int64_t first, const Tensor& values) {
  Require(values.dtype() == tensor.dtype(), "cannot write ", values.dtype(), " to ",
          tensor.dtype());
  CopyBytes(tensor.place(), Flat(tensor, first, first + values.numel()).raw(), values.place(),
            values.raw(), values.bytes());
}

// Memory to write a variable's next value to: its own, if that will do.
Tensor RoomFor(Variable& variable, Place place, const std::string& dtype,
               const std::vector<int64_t>& shape) {
  LoDTensor* const dense = variable.tensor();
  const Dims dims(shape);
  if (!dense || !dense->defined() || dense->dtype() != DTypeNamed(dtype) || dense->dims() != dims) {
    return {place, DTypeNamed(dtype), dims};
  }
  dense->MakeExclusive();
  return *dense;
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
      .def("flat", Flat)
      .def("write_at", WriteAt)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return ToString(tensor.dtype()); })
      .def("numpy", ToNumpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"))
      .def("dlpack", ToDLPack, nb::sig("def dlpack(self) -> typing.Any"))
      .def_prop_ro("shape", [](const Tensor& tensor) {
        return std::vector(tensor.dims().begin(), tensor.dims().end());
      });

  nb::class_<Variable>(m, "Variable")
      .def(nb::init<>())
      .def_prop_ro("kind", &Variable::kind)
      .def_prop_ro("has_value", &Variable::has_value)
      .def_prop_ro("is_table", [](const Variable& variable) { return variable.table() != nullptr; })
      .def("become", [](Variable& variable, const Variable& other) { variable = other; })
      .def("room_for", RoomFor)
      .def("declare", &Variable::Declare)
      .def("values", MayWait(&Variable::ReadValues))
      .def("set_values", MayWait(&Variable::SetValues))
      .def("rows", MayWait(&Variable::ReadRows))
      .def("set_rows", MayWait(&Variable::SetRows))
      .def("height", MayWait(&Variable::height))
      .def("set_height", MayWait(&Variable::SetHeight))
      .def("offsets", [](Variable& variable) { return Dense(variable).lod().offsets(); })
      .def("lengths", [](Variable& variable) { return Dense(variable).lod().lengths(); })
      .def("set_offsets",
           [](Variable& variable, const std::vector<Offsets>& levels) {
             SetLoD(variable, LoD(LevelsOf(levels)));
           })
      .def("set_lengths", [](Variable& variable, const std::vector<Offsets>& levels) {
        SetLoD(variable, LoD::FromLengths(LevelsOf(levels)));
      });

  nb::class_<Scope>(m, "Scope")
      .def(nb::init<>())
      .def("var", &Scope::Var)
      .def("find_var",
           [](const Scope& scope, const std::string& name) {
             const std::shared_ptr<Variable> found = scope.FindVar(name);
             return found ? std::optional(found) : std::nullopt;
           })
      .def("persistent_var", &Scope::PersistentVar)
      .def("local_names", &Scope::LocalNames)
      .def_prop_ro("sharding", &Scope::sharding)
      .def("divide", &Scope::Divide)
      .def("new_scope", &Scope::NewScope)
      .def("drop_kids", &Scope::DropKids);
}

}  // namespace sparsefluid::pybind
