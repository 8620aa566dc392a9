// The CUDA stream on which this thread queues its work: the default one, unless a guard lives.
#pragma once

#include "paddle/platform/place.h"

struct CUstream_st;

namespace sparsefluid {

using Stream = CUstream_st*;  // A cudaStream_t.

// A guard's stream is for its own GPU, and work on any other goes on that one's default stream.
Stream StreamOn(Place place);
// On the current GPU. Makes no call to CUDA unless a guard lives.
Stream CurrentStream();

// Makes `place` current, with a stream of that GPU. It waits for the stream when it ends, so that
// work on another cannot overtake what it queued. Does nothing for the CPU.
class StreamGuard {
 public:
  StreamGuard(Place place, Stream stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Place place_;
  PlaceGuard on_place_;
  Place previous_place_;
  Stream previous_stream_;
};

}  // namespace sparsefluid
