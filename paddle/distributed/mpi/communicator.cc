// The MPI plug-in. It is a library of its own, so that nothing else needs MPI to load.
#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "paddle/base/error.h"
#include "paddle/distributed/communicator.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

// MPI 3 counts with an int, so more than this goes in several calls.
constexpr int64_t kMostInACall = 1 << 30;

void Check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  Fail("MPI failed: ", text.data());
}

bool Ask(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

// No collective adds bools.
MPI_Datatype TypeOf(DType dtype) {
  const std::array<MPI_Datatype, kDTypeCount> types = {
      MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T, MPI_INT64_T, MPI_UINT64_T, MPI_DATATYPE_NULL};
  return types[static_cast<int>(dtype)];
}

// MPI knows nothing of our stream.
void WaitFor(Place place) {
  if (!place.is_cpu()) gpu::Wait();
}

template <class Call>
void InPieces(int64_t count, Call call) {
  for (int64_t first = 0; first < count; first += kMostInACall) {
    Check(call(first, static_cast<int>(std::min(kMostInACall, count - first))));
  }
}

// Whoever starts MPI also ends it, so mpi4py may come before or after.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator() : starts_mpi_(!Ask(MPI_Initialized)) {
    Require(!Ask(MPI_Finalized), "MPI has been finalized already");
    int level = 0;
    Check(starts_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)
                      : MPI_Query_thread(&level));
    Require(level >= MPI_THREAD_SERIALIZED, "MPI must be started with MPI_THREAD_SERIALIZED");
    Check(MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    Check(MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN));
    Check(MPI_Comm_rank(world_, &rank_));
    Check(MPI_Comm_size(world_, &size_));
  }
  ~MpiCommunicator() override {
    if (starts_mpi_ && !Ask(MPI_Finalized)) MPI_Finalize();
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  // Before version 5, Open MPI says yes if it was built for CUDA, even where that is turned off.
  bool TakesMemoryOf(Place /*gpu*/) override {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && OMPI_MAJOR_VERSION >= 5
    return MPIX_Query_cuda_support() != 0;
#else
    return false;
#endif
  }

  void ExchangeHeaders(const std::byte* send, std::byte* receive, int bytes_each) override {
    Check(MPI_Alltoall(send, bytes_each, MPI_BYTE, receive, bytes_each, MPI_BYTE, World()));
  }

  void AllToAll(Place place, const std::byte* send, const int64_t* send_bytes, std::byte* receive,
                const int64_t* receive_bytes) override {
    StartAllToAll(place, send, send_bytes, receive, receive_bytes);
    FinishStarted();
  }

  // MPI_Alltoallv would need every offset to fit an int.
  void StartAllToAll(Place place, const std::byte* send, const int64_t* send_bytes,
                     std::byte* receive, const int64_t* receive_bytes) override {
    WaitFor(place);
    MPI_Comm world = World();
    for (int peer = 0; peer < size_; receive += receive_bytes[peer++]) {
      InPieces(receive_bytes[peer], [&](int64_t first, int count) {
        return MPI_Irecv(receive + first, count, MPI_BYTE, peer, 0, world,
                         &started_.emplace_back());
      });
    }
    for (int peer = 0; peer < size_; send += send_bytes[peer++]) {
      InPieces(send_bytes[peer], [&](int64_t first, int count) {
        return MPI_Isend(send + first, count, MPI_BYTE, peer, 0, world, &started_.emplace_back());
      });
    }
  }

  void AllReduce(Place place, std::byte* numbers, int64_t count, DType dtype) override {
    WaitFor(place);
    InPieces(count, [&](int64_t first, int some) {
      return MPI_Allreduce(MPI_IN_PLACE, numbers + first * SizeOf(dtype), some, TypeOf(dtype),
                           MPI_SUM, World());
    });
  }

  // Open MPI's nonblocking reductions do not take a GPU's memory.
  void StartAllReduce(Place place, std::byte* numbers, int64_t count, DType dtype) override {
    if (!place.is_cpu()) return AllReduce(place, numbers, count, dtype);
    InPieces(count, [&](int64_t first, int some) {
      return MPI_Iallreduce(MPI_IN_PLACE, numbers + first * SizeOf(dtype), some, TypeOf(dtype),
                            MPI_SUM, World(), &started_.emplace_back());
    });
  }

  void FinishStarted() override {
    std::vector<MPI_Request> requests = std::exchange(started_, {});
    Check(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE));
  }

  void Broadcast(Place place, Span<std::byte> bytes, int root) override {
    WaitFor(place);
    InPieces(bytes.size, [&](int64_t first, int count) {
      return MPI_Bcast(bytes.data + first, count, MPI_BYTE, root, World());
    });
  }

  void Abort(int status) override { MPI_Abort(World(), status); }

 private:
  MPI_Comm World() const {
    Require(!Ask(MPI_Finalized), "MPI has been finalized already");
    return world_;
  }

  bool starts_mpi_;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::vector<MPI_Request> started_;
};

}  // namespace

extern "C" Communicator* SparsefluidNewCommunicator() { return new MpiCommunicator; }

}  // namespace sparsefluid
