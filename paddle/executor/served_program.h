// A program that only predicts, with its variables, for any number of threads to run at once.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "paddle/base/function_ref.h"
#include "paddle/framework/program/program.h"
#include "paddle/framework/scope.h"
#include "paddle/passes/schedule.h"

namespace sparsefluid {

class ReplayedPlan;

// Where a table has each id of the lookup with that output, or kNoSlot: a further name to fetch.
inline std::string SlotsOfLookup(const std::string& output) { return output + "@SLOTS"; }

// A run is on the CPU, on its caller's thread, and has the bits of an Executor's. It takes no lock,
// and after the first with its shapes, it allocates nothing unless an op does.
class ServedProgram {
 public:
  // Nothing may change the scope from now on. Throws if the program would.
  ServedProgram(const Program& program, Boundary boundary, std::shared_ptr<const Scope> scope);
  ServedProgram(const ServedProgram&) = delete;
  ServedProgram& operator=(const ServedProgram&) = delete;
  ~ServedProgram();

  const Program& program() const { return program_; }
  const Boundary& boundary() const { return boundary_; }

  // The feeds and the fetches are in the boundary's order. The fetches are valid only during `use`.
  void Run(Span<const LoDTensor> feeds, FunctionRef<void(Span<const LoDTensor>)> use) const;

 private:
  // A plan that no thread is running. Each has a cache line to itself.
  struct alignas(64) IdlePlan {
    std::atomic<ReplayedPlan*> plan = nullptr;
  };

  std::unique_ptr<ReplayedPlan> TakePlan() const;
  void KeepPlan(std::unique_ptr<ReplayedPlan> plan) const;

  Boundary boundary_;
  Program program_;
  std::shared_ptr<const Scope> scope_;
  mutable std::array<IdlePlan, 128> idle_;
};

}  // namespace sparsefluid
