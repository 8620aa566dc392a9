#include "paddle/serving/request_program.h"

#include <algorithm>
#include <set>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/dataflow.h"

namespace sparsefluid::serving {
namespace {

// The variables that depend only on the shared feeds, and that the target or another op needs.
std::vector<std::string> SharedResults(const Model& model, std::set<std::string> shared) {
  std::set<std::string> needed;
  for (const OpDesc& op : model.program.ops()) {
    const std::vector<std::string> inputs = NamesIn(op.inputs);
    const auto is_shared = [&](const std::string& name) { return shared.contains(name); };
    const auto is_steady = [&](const std::string& name) {
      return is_shared(name) || model.program.Var(name).persistable;
    };
    // A size must count the rows that the shared one stands for.
    if (std::ranges::any_of(inputs, is_shared) && std::ranges::all_of(inputs, is_steady) &&
        !IsA(OpFamily::kSizes, op)) {
      for (const std::string& name : NamesIn(op.outputs)) shared.insert(name);
    } else {
      std::ranges::copy_if(inputs, std::inserter(needed, needed.end()), is_shared);
    }
  }
  if (shared.contains(model.fetches[0])) needed.insert(model.fetches[0]);
  return {needed.begin(), needed.end()};
}

Tensor Repeated(const LoDTensor& one_row, int64_t rows) {
  Require(one_row.lod().depth() == 0 && one_row.dims()[0] == 1,
          "this model's program does not pool a bag, so rows cannot share one");
  Tensor all(CPUPlace(), one_row.dtype(), one_row.dims().With(0, rows));
  for (int64_t i = 0; i < rows; ++i)
    std::copy_n(one_row.raw(), one_row.bytes(), all.raw_rows().row(i));
  return all;
}

}  // namespace

RequestProgram::RequestProgram(const Model& model, const std::vector<char>& is_shared,
                               const std::shared_ptr<const Scope>& scope) {
  Boundary of_shared, of_rows{{}, model.fetches};
  for (size_t i = 0; i < model.feeds.size(); ++i) {
    (is_shared[i] != 0 ? shared_ : rows_).feeds.push_back(i);
    (is_shared[i] != 0 ? of_shared : of_rows).feeds.push_back(model.feeds[i]);
  }
  of_shared.fetches = SharedResults(model, {of_shared.feeds.begin(), of_shared.feeds.end()});
  of_rows.feeds.insert(of_rows.feeds.end(), of_shared.fetches.begin(), of_shared.fetches.end());
  if (!shared_.feeds.empty()) Prepare(shared_, model, of_shared, scope);
  Prepare(rows_, model, of_rows, scope);
}

void RequestProgram::Prepare(Part& part, const Model& model, Boundary boundary,
                             const std::shared_ptr<const Scope>& scope) {
  for (const size_t feed : part.feeds) {
    const auto lookup = std::ranges::find_if(model.program.ops(), [&](const OpDesc& op) {
      return IsA(OpFamily::kLookup, op) && InputOf(op, "Ids") == model.feeds[feed];
    });
    if (lookup == model.program.ops().end()) continue;
    part.looked_up.push_back(feed);
    boundary.fetches.push_back(SlotsOfLookup(OutputOf(*lookup, "Out")));
  }
  part.program.emplace(model.program, std::move(boundary), scope);
}

void RequestProgram::RunShared(Span<const LoDTensor> feeds, int64_t rows, Memory& memory,
                               UseSlots use_slots) const {
  memory.shared_results.clear();
  if (!shared_.program) return;
  memory.feeds.clear();
  for (const size_t i : shared_.feeds) memory.feeds.push_back(feeds[i]);
  Run(shared_, memory, use_slots, [&](Span<const LoDTensor> results) {
    memory.arena.Reset();
    const Arena::Use use(&memory.arena);
    for (const LoDTensor& result : results) memory.shared_results.push_back(Repeated(result, rows));
  });
}

void RequestProgram::RunRows(Span<const LoDTensor> feeds, int64_t rows, Memory& memory,
                             UseSlots use_slots,
                             FunctionRef<void(const Tensor&)> use_target) const {
  memory.feeds.clear();
  for (const size_t i : rows_.feeds) memory.feeds.push_back(feeds[i]);
  for (const Tensor& result : memory.shared_results)
    memory.feeds.emplace_back(result.SliceRows(0, rows));
  Run(rows_, memory, use_slots, [&](Span<const LoDTensor> results) { use_target(results[0]); });
}

void RequestProgram::Run(const Part& part, const Memory& memory, UseSlots use_slots,
                         FunctionRef<void(Span<const LoDTensor>)> use_results) {
  part.program->Run(SpanOf(memory.feeds), [&](Span<const LoDTensor> fetched) {
    const int64_t results = fetched.size - std::ssize(part.looked_up);
    for (int64_t at = results; const size_t feed : part.looked_up) {
      use_slots(feed, fetched[at++].span<const int64_t>());
    }
    use_results(fetched.Slice(0, results));
  });
}

}  // namespace sparsefluid::serving
