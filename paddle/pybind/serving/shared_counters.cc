// Counters that a server's workers add to together.
#include <sys/mman.h>

#include <atomic>
#include <new>

#include "paddle/base/error.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {
namespace {

// Any thread may use them, in the process that made them and in its later forks. They start at 0.
class SharedCounters {
 public:
  explicit SharedCounters(uint16_t count) : count_(count) {
    void* const mapped =
        mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    counters_ = static_cast<std::atomic<int64_t>*>(mapped);
  }
  SharedCounters(const SharedCounters&) = delete;
  SharedCounters& operator=(const SharedCounters&) = delete;
  ~SharedCounters() { munmap(counters_, bytes()); }

  void Add(size_t at, int64_t amount) {
    Require(at < count_, "there is no counter ", at);
    counters_[at].fetch_add(amount, std::memory_order_relaxed);
  }

  std::vector<int64_t> Values() const { return {counters_, counters_ + count_}; }

 private:
  size_t bytes() const { return count_ * sizeof *counters_; }

  size_t count_;
  std::atomic<int64_t>* counters_ = nullptr;
};

}  // namespace

void BindSharedCounters(nb::module_& m) {
  nb::class_<SharedCounters>(m, "SharedCounters")
      .def(nb::init<uint16_t>())
      .def("add", &SharedCounters::Add)
      .def("values", &SharedCounters::Values);
}

}  // namespace sparsefluid::pybind
