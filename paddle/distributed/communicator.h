// All that a job asks of its transport. Every rank makes the same calls in the same order, and each
// returns once its buffers are free. Sizes have no limit. A failure throws Error.
#pragma once

#include <string>

#include "paddle/base/dtype.h"
#include "paddle/base/views.h"

namespace sparsefluid {

class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // If not, every buffer is in host memory.
  virtual bool takes_device_memory() const = 0;

  // Each buffer has one part for each rank, in order, of that many bytes.
  virtual void AllToAll(const std::byte* send, const int64_t* send_bytes, std::byte* receive,
                        const int64_t* receive_bytes) = 0;
  // Adds in place. Every rank gets the same bits, and so does the next job of this size.
  virtual void AllReduce(std::byte* numbers, int64_t count, DType dtype) = 0;
  virtual void Broadcast(Span<std::byte> bytes, int root) = 0;
  virtual void Barrier() = 0;

  // Ends every rank's process with this status, without waiting for any. It needs no partner.
  virtual void Abort(int status) = 0;
};

// What a plug-in defines. The caller owns the result, whose destruction is a collective too.
extern "C" Communicator* SparsefluidNewCommunicator();

}  // namespace sparsefluid
