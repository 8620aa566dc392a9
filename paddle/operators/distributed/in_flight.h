// What the ops share that can leave a transfer in flight.
#pragma once

#include "paddle/distributed/channel.h"
#include "paddle/operators/op.h"
#include "paddle/platform/flags.h"

namespace sparsefluid::operators {

inline OpSchema& AddInFlight(OpSchema& schema) {
  return schema.Attr("in_flight", false, "If true, only await_transfers may read the floats.");
}

// The check for NaN reads every output at once.
inline Completion CompletionOf(const OpContext& c) {
  return c.Attr<bool>("in_flight") && !flags::check_nan_inf() ? Completion::kLater
                                                              : Completion::kNow;
}

}  // namespace sparsefluid::operators
