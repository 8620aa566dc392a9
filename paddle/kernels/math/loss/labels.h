// The labels of a loss over classes.
#pragma once

#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels {

// Each row's class. Rows whose label is ignored or out of range take no part in the loss.
struct Labels {
  const int64_t* classes;
  Padding ignored;

  SPARSEFLUID_HOST_DEVICE bool Count(int64_t i, int64_t class_count) const {
    return InRange(classes[i], class_count) && !ignored.Is(classes[i]);
  }
};

}  // namespace sparsefluid::kernels
