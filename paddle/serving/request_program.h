// A model's program, for requests in which some feeds are the same for every row. The ops that read
// only those feeds run once, and the others run on a few rows at a time.
#pragma once

#include <optional>
#include <vector>

#include "paddle/executor/served_program.h"
#include "paddle/io/fluid/program_codec.h"

namespace sparsefluid::serving {

// Any number of threads may share one.
class RequestProgram {
 public:
  // What a thread keeps from one call to the next.
  struct Memory {
    std::vector<LoDTensor> feeds;
    std::vector<Tensor> shared_results;  // Each is repeated for as many rows as the first call had.
    Arena arena;
  };

  // Takes a feed's position, and where the table has each of its ids.
  using UseSlots = FunctionRef<void(size_t feed, Span<const int64_t> slots)>;

  // `is_shared` has an entry for each of the model's feeds. It has one target.
  RequestProgram(const Model& model, const std::vector<char>& is_shared,
                 const std::shared_ptr<const Scope>& scope);

  // Both take all the model's feeds, of which the shared ones have one row. Call the first once for
  // a request, with the most rows that a call of the second will have.
  void RunShared(Span<const LoDTensor> feeds, int64_t rows, Memory& memory,
                 UseSlots use_slots) const;
  void RunRows(Span<const LoDTensor> feeds, int64_t rows, Memory& memory, UseSlots use_slots,
               FunctionRef<void(const Tensor& target)> use_target) const;

 private:
  // Its fetches end with the slots of the feeds in `looked_up`.
  struct Part {
    std::vector<size_t> feeds, looked_up;
    std::optional<ServedProgram> program;
  };

  static void Prepare(Part& part, const Model& model, Boundary boundary,
                      const std::shared_ptr<const Scope>& scope);
  static void Run(const Part& part, const Memory& memory, UseSlots use_slots,
                  FunctionRef<void(Span<const LoDTensor>)> use_results);

  Part shared_, rows_;
};

}  // namespace sparsefluid::serving
