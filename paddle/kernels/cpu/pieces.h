// One parallel loop over many lists, since a model may have hundreds of small ones.
#pragma once

#include <algorithm>
#include <vector>

#include "paddle/base/views.h"
#include "paddle/platform/memory/arena.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {

// Takes the lists as one, cut into pieces. Calls body(list, begin, end, earlier) for each list's
// part of each piece, where `earlier` counts the items of the lists before it.
template <class List, class SizeOf, class Body>
void ParallelForLists(Span<List> lists, SizeOf size_of, int64_t piece, Body body) {
  LocalList<int64_t> starts(lists.size + 1);
  for (int64_t k = 0; k < lists.size; ++k) starts[k + 1] = starts[k] + size_of(lists[k]);
  ParallelFor(starts.back(), piece, [&](int64_t begin, int64_t end) {
    auto k = std::upper_bound(starts.begin(), starts.end(), begin) - starts.begin() - 1;
    for (; begin < end; begin = starts[++k]) {
      body(lists[k], begin - starts[k], std::min(end, starts[k + 1]) - starts[k], starts[k]);
    }
  });
}

}  // namespace sparsefluid::kernels::cpu
