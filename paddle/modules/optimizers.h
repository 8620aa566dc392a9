// One optimizer step on any number of growing tables that no program describes. All of them
// change, or none does.
#pragma once

#include <string>
#include <vector>

#include "paddle/distributed/process_group.h"
#include "paddle/modules/gradient.h"

namespace sparsefluid::modules {

// Each optimizer reads the settings that its op has.
struct OptimizerSettings {
  std::string op;  // "sgd", "adagrad", "rowwise_adagrad", "adam" or "ftrl".
  double rate = 0;
  double rate_decay = 0;  // Step n has the rate `rate / (1 + (n - 1) * rate_decay)`.
  double epsilon = 0, initial_state = 0;
  double beta1 = 0, beta2 = 0;
  double l1 = 0, l2 = 0, rate_power = 0;
  double decay = 0;
  bool is_decay_decoupled = false;
};

struct TableStep {
  TableParts gradient;
  const OptimizerSettings* settings;
  int64_t number;  // Of this step among those that the optimizer has made on the table, from 1.
};

// The tables must differ, and be on `place`, which must be the current one. With a group, they are
// shards, and it is a collective. If a gradient is refused, the error's variable is the position of
// its table in `steps`. The caller must not hold a StepLock.
void ApplySteps(Place place, Span<const TableStep> steps, ProcessGroup* group);

}  // namespace sparsefluid::modules
