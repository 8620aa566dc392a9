#include "paddle/executor/executor.h"

#include <atomic>
#include <bit>

#include "paddle/framework/op_library.h"
#include "paddle/framework/operator.h"
#include "paddle/platform/stream.h"
#include "paddle/pybind/arrays.h"
#include "paddle/pybind/closable.h"
#include "paddle/pybind/threads.h"

namespace sparsefluid::pybind {
namespace {

// A run lets go of the GIL, so a second Python thread could otherwise use the same executor
// meanwhile.
struct GuardedExecutor {
  explicit GuardedExecutor(Place place) : executor(place) {}

  Executor executor;
  std::atomic<bool> busy = false;
};

std::vector<Feed> ToFeeds(const nb::dict& values) {
  std::vector<Feed> feeds;
  feeds.reserve(values.size());
  for (const auto [key, value] : values) {
    Feed& feed = feeds.emplace_back(Feed{nb::cast<std::string>(key)});
    try {
      feed.value = nb::isinstance<Variable>(value) ? Read(nb::cast<const Variable&>(value))
                                                   : Variable(LoDTensor(BorrowArray(value)));
    } catch (const Error& error) {
      Fail("the feed \"", feed.name, "\": ", error.what());
    }
  }
  return feeds;
}

nb::typed<nb::list, nb::any> Run(GuardedExecutor& self, const Program& program, const Scope& scope,
                                 const nb::typed<nb::dict, nb::str, nb::any>& values,
                                 const std::vector<std::string>& fetches, bool as_numpy) {
  Require(!self.busy.exchange(true), "this Executor is already running; give each thread its own");
  struct Done {
    std::atomic<bool>& busy;
    ~Done() { busy = false; }
  } done{self.busy};

  const std::vector<Feed> feeds = ToFeeds(values);
  Plan& plan = self.executor.Prepare(program, scope, feeds, fetches);
  std::vector<Variable> results = [&] {
    const nb::gil_scoped_release release;
    return self.executor.Run(plan, feeds, as_numpy ? FetchedLoD::kRefused : FetchedLoD::kAllowed);
  }();

  nb::list fetched;
  for (Variable& result : results) {
    const LoDTensor* dense = as_numpy ? result.tensor() : nullptr;
    fetched.append(dense != nullptr ? ToNumpy(*dense) : nb::cast(std::move(result)));
  }
  return fetched;
}

}  // namespace

void BindExecutor(nb::module_& m) {
  nb::class_<GuardedExecutor>(m, "Executor").def(nb::init<Place>()).def("run", Run);
  BindClosable<StreamGuard>(m, "StreamGuard")
      .def("__init__", [](Closable<StreamGuard>* self, Place place, uintptr_t stream) {
        new (self) Closable<StreamGuard>{
            std::make_unique<StreamGuard>(place, std::bit_cast<Stream>(stream))};
      });
  m.def("load_op_library", LoadOpLibrary);
  m.def("run_op", RunOp, kWithoutGil);
}

}  // namespace sparsefluid::pybind
