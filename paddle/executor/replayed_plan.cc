#include "paddle/executor/replayed_plan.h"

#include <algorithm>
#include <cstring>

#include "paddle/executor/feed.h"
#include "paddle/platform/flags.h"

namespace sparsefluid {
namespace {

constexpr size_t kMostTapes = 128;

int64_t SamplesIn(Span<const LoDTensor> feeds) {
  if (feeds.size == 0) return 0;
  return feeds[0].lod().depth() > 0 ? feeds[0].lod().sequence_count() : feeds[0].dims()[0];
}

bool IsPlainTensor(const Variable* variable) {
  const LoDTensor* const dense = variable->tensor();
  return dense != nullptr && dense->defined() && dense->numel() > 0 && dense->lod().depth() == 0;
}

}  // namespace

ReplayedPlan::ReplayedPlan(const Program& program, const Boundary& boundary, const Scope& scope) {
  const auto variable_of = [&](const std::string& name) {
    const VarDesc& declared = program.Var(name);
    if (declared.persistable && std::ranges::count(boundary.feeds, name) == 0) {
      const std::shared_ptr<Variable> found = scope.FindVar(name);
      Require(found && found->has_value(), "\"", name, "\" has no value in this scope");
      return found.get();
    }
    Variable* const local = &locals_[name];
    local->Declare(declared.kind);
    return local;
  };
  for (const std::string& name : boundary.feeds) {
    declared_feeds_.push_back(program.Var(name));
    feeds_.push_back(variable_of(name));
  }
  for (const OpDesc& op : program.ops()) {
    std::vector<Variable*> inputs, outputs;
    Stage& stage = stages_.emplace_back(op, [&](const Argument& argument, bool is_output) {
      return (is_output ? outputs : inputs).emplace_back(variable_of(argument.name));
    });
    for (const std::string& name : stage.op.Writes()) {
      if (program.Var(name).persistable)
        FailIn(op, Str("a served program cannot change \"", name, "\""));
    }
    stage.inputs = std::move(inputs);
    stage.outputs = std::move(outputs);
  }
  for (const std::string& name : boundary.fetches) {
    Require(program.Var(name).kind == VarKind::kLoDTensor, "a served program's targets must be ",
            "tensors, but \"", name, "\" is not");
    fetches_.push_back(variable_of(name));
  }
  results_.resize(fetches_.size());
}

Span<const LoDTensor> ReplayedPlan::Run(Span<const LoDTensor> feeds) {
  step_.Begin();
  if (std::exchange(backend_, &step_.backend()) != backend_ || tapes_.size() == kMostTapes) {
    tapes_.clear();
  }
  const Arena::Use use(&run_memory_);
  TakeFeeds(feeds);
  const int64_t samples = SamplesIn(feeds);
  if (const auto tape = tapes_.find(samples); tape == tapes_.end()) {
    tapes_[samples] = Record();
  } else if (!Play(tape->second)) {
    tapes_.erase(tape);
    return Run(feeds);
  }
  step_.ThrowIfFaulted();
  for (size_t i = 0; i < fetches_.size(); ++i) results_[i] = *fetches_[i]->tensor();
  return SpanOf(results_);
}

void ReplayedPlan::TakeFeeds(Span<const LoDTensor> feeds) {
  Require(feeds.size == std::ssize(feeds_), "the program has ", feeds_.size(), " feeds, not ",
          feeds.size);
  run_memory_.Reset();
  for (int64_t i = 0; i < feeds.size; ++i) *feeds_[i] = CheckedFeed(declared_feeds_[i], feeds[i]);
}

bool ReplayedPlan::Play(const Tape& tape) {
  has_met_other_shape_ = false;
  for (const std::function<void()>& call : tape) {
    call();
    if (has_met_other_shape_) return false;
  }
  return true;
}

Tape ReplayedPlan::Record() {
  Tape tape;
  KeptValues kept;
  for (auto& [name, local] : locals_) kept[&local] = Kept::kInVariable;
  const auto is_kept = [&](const Variable* variable, Kept where) {
    return kept.contains(variable) && kept[variable] == where;  // A weight is always in both.
  };
  const auto restore = [&](const std::vector<Variable*>& variables) {
    for (Variable* const variable : variables) {
      if (!is_kept(variable, Kept::kOnTape)) continue;
      tape.push_back(RestoreFromTape(variable));
      kept[variable] = Kept::kInBoth;
    }
  };

  recorded_memory_.Reset();
  for (Stage& stage : stages_) {
    const size_t first_call = tape.size();
    const bool replays = CanReplay(stage);
    if (replays) {
      const Arena::Use use(&recorded_memory_);
      for (Variable* const input : stage.inputs) {
        if (!is_kept(input, Kept::kInVariable)) continue;
        tape.push_back(CopyToTape(input, &stage));
        kept[input] = Kept::kInBoth;
      }
      const std::unique_ptr<Step, void (*)(Step*)> recording(
          &step_, [](Step* step) { step->set_tape(nullptr); });
      step_.set_tape(&tape);
      stage.op.Run(step_);
    } else {
      restore(stage.inputs);
      tape.emplace_back([this, op = &stage.op] { op->Run(step_); });
    }
    for (size_t i = first_call; i < tape.size(); ++i) tape[i]();
    for (const Variable* output : stage.outputs)
      kept[output] = replays ? Kept::kOnTape : Kept::kInVariable;
  }
  restore(fetches_);
  return tape;
}

bool ReplayedPlan::CanReplay(const Stage& stage) const {
  return stage.op.schema().replayable && stage.has_steady_shapes && !flags::check_nan_inf() &&
         !stage.op.HasRunTimeSizes() && std::ranges::all_of(stage.inputs, IsPlainTensor) &&
         std::ranges::find_first_of(stage.outputs, stage.inputs) == stage.outputs.end();
}

std::function<void()> ReplayedPlan::CopyToTape(Variable* variable, Stage* reader) {
  const Tensor home = variable->tensor()->CopyTo(CPUPlace());
  *variable = LoDTensor(home);
  return [=, this] {
    const LoDTensor* const value = variable->tensor();
    if (IsPlainTensor(variable) && value->dims() == home.dims() && value->dtype() == home.dtype()) {
      if (value->raw() != home.raw()) std::memcpy(home.raw(), value->raw(), home.bytes());
    } else {
      reader->has_steady_shapes = false;
      has_met_other_shape_ = true;
    }
  };
}

std::function<void()> ReplayedPlan::RestoreFromTape(Variable* variable) {
  return [variable, value = *variable->tensor()] { *variable = value; };
}

}  // namespace sparsefluid
