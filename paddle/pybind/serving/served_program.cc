// Runs a ServedProgram on Python's arrays.
#include "paddle/executor/served_program.h"

#include "paddle/pybind/lists.h"
#include "paddle/pybind/threads.h"

namespace sparsefluid::pybind {
namespace {

LoDTensor ServedFeed(nb::handle given) {
  if (nb::isinstance<Variable>(given)) {
    const Variable variable = Read(nb::cast<const Variable&>(given));
    Require(variable.tensor() != nullptr && variable.has_value(), "it holds no tensor");
    return *variable.tensor();
  }
  if (!nb::isinstance<nb::tuple>(given)) return BorrowArray(given);
  const auto parts = nb::borrow<nb::tuple>(given);
  Require(parts.size() >= 2, "a tuple must be a (values, offsets) pair");
  LoD::Levels levels;
  for (size_t i = 1; i < parts.size(); ++i) {
    List<int64_t> offsets;
    Require(nb::try_cast(parts[i], offsets), "its offsets must be a flat array of integers");
    levels.emplace_back(offsets.data(), offsets.data() + offsets.size());
  }
  return {BorrowArray(parts[0]), LoD(std::move(levels))};
}

nb::object ServedFetch(const LoDTensor& value) {
  if (value.lod().depth() == 0) return ToNumpy(value);
  nb::list parts;
  parts.append(ToNumpy(value));
  for (const std::vector<int64_t>& level : value.lod().offsets())
    parts.append(ToNumpy(Tensor::FromVector(level)));
  return nb::tuple(parts);
}

// Takes the feeds and returns the fetches, both in the boundary's order. A ragged value is a tuple
// of its values and then each level's offsets. A feed may also be a Variable.
nb::typed<nb::list, nb::any> RunServed(const ServedProgram& program,
                                       const nb::typed<nb::sequence, nb::any>& feeds) {
  const std::vector<std::string>& names = program.boundary().feeds;
  Require(nb::len(feeds) == names.size(), "the program has ", names.size(), " feeds, not ",
          nb::len(feeds));
  // The plan keeps its last feeds, so it gets views that keep no Python object alive.
  std::vector<LoDTensor> owners, views, results;
  owners.reserve(names.size());
  views.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    try {
      owners.push_back(ServedFeed(feeds[i]));
    } catch (const Error& error) {
      Fail("the feed \"", names[i], "\": ", error.what());
    }
    LoDTensor& fed = owners.back();
    fed.MoveTo(CPUPlace());
    views.emplace_back(Tensor::Borrow(nullptr, fed.raw(), CPUPlace(), fed.dtype(), fed.dims()),
                       fed.lod());
  }
  WithoutGil([&] {
    program.Run(SpanOf(views), [&](Span<const LoDTensor> fetches) {
      for (const LoDTensor& fetch : fetches)
        results.emplace_back(fetch.CopyTo(CPUPlace()), LoD(fetch.lod().offsets()));
    });
  });
  nb::list fetched;
  for (const LoDTensor& result : results) fetched.append(ServedFetch(result));
  return fetched;
}

}  // namespace

void BindServedProgram(nb::module_& m) {
  using namespace nb::literals;
  using FeedOrFetchNames = std::vector<std::string>;
  m.def("slots_of_lookup", SlotsOfLookup);
  nb::class_<ServedProgram>(m, "ServedProgram")
      .def(
          "__init__",
          [](ServedProgram* self, const Program& program, const FeedOrFetchNames& feeds,
             const FeedOrFetchNames& fetches, const std::shared_ptr<Scope>& scope) {
            new (self) ServedProgram(program, {feeds, fetches}, scope);
          },
          "program"_a, "feeds"_a, "fetches"_a, "scope"_a)
      .def_prop_ro("feeds", [](const ServedProgram& self) { return self.boundary().feeds; })
      .def_prop_ro("fetches", [](const ServedProgram& self) { return self.boundary().fetches; })
      .def("vars", [](const ServedProgram& self) { return self.program().vars(); })
      .def("run", RunServed, "feeds"_a);
}

}  // namespace sparsefluid::pybind
