// How an op treats a batch whose samples the ranks of a job share out. The sharding pass follows it
// to give the result of one process on the whole batch.
#pragma once

#include <cstdint>
#include <string>

namespace sparsefluid {

struct BatchRule {
  enum Kind {
    kPerSample,  // Each rank runs the op on its own samples, and needs no other's.
    kSum,        // An output of fixed shape is the sum of the ranks' outputs.
    kMean,       // The same, but `mean_output` is their mean, weighted by the size of `mean_over`.
    kFold,       // The same, but the reduction `folded_by` joins the ranks' outputs.
  };

  Kind kind = kPerSample;
  std::string mean_output = "Out";
  std::string mean_over = "X";
  std::string folded_by;
  // A sum or mean within each row, which needs no other rank when the rows are a table's.
  bool keeps_first_axis = false;

  // Its result depends on where its numbers lie in the whole batch, which it reads from `Offsets`.
  bool needs_offsets = false;
  // It joins its inputs' rows, so an input that every rank has would be counted once for each.
  bool stacks_inputs = false;
  // The first size that is unknown may no longer be the batch's.
  bool moves_first_axis = false;
  // For OpFamily::kSizes, the one entry of the output that grows with the batch.
  int64_t batch_entry = 0;
  // It reads only these rows of its first input.
  int64_t first_row = 0, end_row = INT64_MAX;
  // Its run-time sizes are those of its output, so a batch size among them must be the rank's own.
  // Every other reader gets the size of the whole batch.
  bool takes_own_sizes = false;
  // If not empty, why the op cannot run on a part of the batch.
  std::string refusal;
};

}  // namespace sparsefluid
