// What an owner remembers of a pull, so that the gradients of its rows can come without keys.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "paddle/tensor/tensor.h"

namespace sparsefluid {

// The keys that an owner has looked up together, for all ranks in turn.
struct JoinedKeys {
  Tensor keys;
  Tensor slots;  // Undefined for a fixed table. Valid while the table has that layout.
  uint64_t layout = 0;
};

// One request's range of them.
struct Asked {
  std::shared_ptr<const JoinedKeys> joined;
  int64_t first = 0, count = 0;
};

// By rank, and then in the order of that rank's requests.
using AskedInPull = std::vector<std::vector<Asked>>;

// Names one of a rank's requests, on every owner alike.
struct Ticket {
  int64_t pull = 0, request = 0;
};

// The pulls of the latest forward passes, for callers with no program to say which of them will
// have a gradient. Every rank makes the same changes, so each knows what all others remember.
//
// Not synchronized. A pull's number is the group's count of collectives when it starts.
class PullMemory {
 public:
  void Remember(int64_t pull, AskedInPull asked);
  void EndPass();

  bool Has(Ticket ticket) const { return pulls_.contains(ticket.pull); }
  Asked Recall(int rank, Ticket ticket) const;

 private:
  struct Remembered {
    int64_t pass;
    AskedInPull asked;
  };

  std::map<int64_t, Remembered> pulls_;
  int64_t pass_ = 0;
};

}  // namespace sparsefluid
