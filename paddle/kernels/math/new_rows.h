// How a table's new rows and states are filled: task(slot, begin, end) does those columns.
#pragma once

#include <type_traits>
#include <variant>

#include "paddle/base/halves.h"
#include "paddle/base/random.h"
#include "paddle/base/views.h"

namespace sparsefluid::kernels {

template <class Stored, class Distribution>
struct DrawNewRow {
  Distribution distribution;
  const int64_t* key_by_slot;
  Matrix<Stored> column;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t slot, int64_t begin, int64_t end) const {
    using T = DecodedType<Stored>;
    Stored* const row = column.row(slot);
    if constexpr (std::is_same_v<Distribution, Uniform> && std::is_same_v<Stored, T>) {
      if (distribution.min == distribution.max) {
        for (int64_t j = begin; j < end; ++j) row[j] = static_cast<T>(distribution.min);
        return;
      }
    }
    const RandomStream stream(distribution.seed, key_by_slot[slot]);
    for (int64_t j = begin; j < end; ++j) {
      row[j] = Encoded<Stored>(distribution.template Draw<T>(stream, j));
      if constexpr (!std::is_same_v<Stored, T>)
        row[j] = {SaturatedOr(row[j].bits, 0, Stored::kFormat)};
    }
  }
};

template <class... Stored>
using DrawsOf = std::variant<DrawNewRow<Stored, Uniform>..., DrawNewRow<Stored, PortableNormal>...,
                             DrawNewRow<Stored, TruncatedNormal>...>;
using NewRowTask = DrawsOf<float, double, Float16, BFloat16>;

}  // namespace sparsefluid::kernels
