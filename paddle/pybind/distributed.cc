#include "paddle/base/partitions.h"
#include "paddle/distributed/process_group.h"
#include "paddle/distributed/shards.h"
#include "paddle/distributed/transfers.h"
#include "paddle/pybind/bindings.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::pybind {
namespace {

std::vector<nb::bytes> AllGather(Job& job, const std::string& intent, const nb::bytes& mine) {
  const std::string_view sent(mine.c_str(), mine.size());
  const std::vector<std::string> all = [&] {
    const nb::gil_scoped_release release;
    return job.AllGather(intent, sent);
  }();
  std::vector<nb::bytes> parts;
  parts.reserve(all.size());
  for (const std::string& part : all) parts.emplace_back(part.data(), part.size());
  return parts;
}

void Barrier(Job& job) {
  job.Together("a barrier", [](Channel& channel) { channel->Barrier(); });
}

}  // namespace

void BindDistributed(nb::module_& m) {
  BindException<JobError>(m, "JobError", m.attr("Error"));

  nb::class_<Traffic>(m, "Traffic")
      .def_ro("collectives", &Traffic::collectives)
      .def_ro("bytes_sent", &Traffic::bytes_sent)
      .def_ro("bytes_reduced", &Traffic::bytes_reduced);
  nb::class_<Job>(m, "Job")
      .def_prop_ro("rank", &Job::rank)
      .def_prop_ro("size", &Job::size)
      .def("traffic", &Job::traffic)
      .def("join", &Job::Join, kWithoutGil)
      .def(
          "agree", [](Job& job, const std::string& intent) { job.Agree(intent); }, kWithoutGil)
      .def("all_gather", AllGather)
      .def("barrier", Barrier, kWithoutGil)
      .def(
          "report_failure", [](Job& job, const std::string& text) { job.ReportFailure(text); },
          kWithoutGil)
      .def("leave", &Job::Leave, kWithoutGil)
      .def("abort", &Job::Abort);
  m.def("job", &Job::Current, nb::rv_policy::reference);
  m.def(
      "sum_over_ranks", [](const Tensor& terms) { return SumOverRanks(CPUPlace(), {terms})[0]; },
      kWithoutGil);

  nb::class_<Division>(m, "Division")
      .def(nb::init<int64_t, bool>())
      .def_ro("height", &Division::height);
  m.attr("partitions") = kPartitions;
  m.def("own_shard", [](int64_t height) {
    const Shard own = OwnShard(height);
    return std::pair(own.begin, own.end);
  });
  m.def("keep_own_shard", KeepOwnShard, kWithoutGil);
  m.def("partitions_of",
        [](const Tensor& keys) { return Lists(CPUPlace()).HashPrefixes(keys, kPartitionBits); });
}

}  // namespace sparsefluid::pybind
