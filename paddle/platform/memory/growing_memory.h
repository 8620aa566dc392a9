// One block of memory that grows by mapping more pages, so growth needs neither a copy nor twice
// the room.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "paddle/platform/place.h"

namespace sparsefluid {

class GrowingMemory {
 public:
  static std::unique_ptr<GrowingMemory> On(Place place);
  virtual ~GrowingMemory() = default;

  // Keeps the content, but may change data(). On the CPU, new bytes are zero. Throws, with nothing
  // lost, if memory runs out.
  void Reserve(int64_t bytes);
  virtual std::byte* data() const = 0;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 protected:
  virtual void Grow(int64_t bytes) = 0;
};

}  // namespace sparsefluid
