#include "paddle/pybind/threads.h"

#include <unistd.h>

namespace sparsefluid::pybind {
namespace {

std::terminate_handler earlier_handler = nullptr;

// Before 3.14, an interpreter that is ending makes a daemon thread exit when it asks for the GIL.
// That unwinds into destructors, and so into std::terminate. Later Pythons park the thread instead.
[[noreturn]] void ParkDaemonOrTerminate() {
  while (Py_IsInitialized() == 0 && gettid() != getpid()) pause();
  earlier_handler();
  std::abort();
}

}  // namespace

void PrepareForForksAndExit() {
  earlier_handler = std::set_terminate(ParkDaemonOrTerminate);

  ForkBarrier::Get().LeaveForksToCaller();
  const nb::object before = nb::cpp_function([] { ForkBarrier::Get().BeforeFork(); }, kWithoutGil);
  const nb::object after = nb::cpp_function([] { ForkBarrier::Get().AfterFork(); });
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("before") = before,
                                                      nb::arg("after_in_parent") = after,
                                                      nb::arg("after_in_child") = after);
}

}  // namespace sparsefluid::pybind
