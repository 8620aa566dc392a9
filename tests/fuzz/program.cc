// Takes a program as far as loading it and preparing a run do, short of touching any value.
#include "paddle/io/fluid/program_codec.h"
#include "paddle/passes/fusion/fuse.h"
#include "paddle/passes/inference.h"
#include "tests/fuzz/fuzz.h"

void sparsefluid::Fuzz(const std::string& bytes) try {
  const Model model = ParseModel(bytes);
  ToString(model.program);
  SerializeModel(model);
  if (!ProblemsOf(model.program).empty()) return;
  const Boundary boundary{model.feeds, model.fetches};
  Fuse(DeferUpdates(Prune(model.program, boundary)), boundary);
} catch (const Error&) {
  return;
}
