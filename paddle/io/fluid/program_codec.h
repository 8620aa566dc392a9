// A program as bytes, in the wire format of Fluid's ProgramDesc.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/framework/program/program.h"

namespace sparsefluid {

// A program with the names that its caller feeds and fetches. On the wire those are Fluid's `feed`
// and `fetch` ops, which a Program never holds.
struct Model {
  Program program;
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::map<std::string, std::string> checksums;  // Of the files saved with it, by name.
};

std::string SerializeModel(const Model& model);
inline std::string SerializeProgram(const Program& program) { return SerializeModel({program}); }

// Throws, with every reason at once, if the bytes are not a program that a Program can hold. An op
// that this library lacks is no such reason: it is an error only when run.
Model ParseModel(std::string_view bytes);
inline Program ParseProgram(std::string_view bytes) { return ParseModel(bytes).program; }

}  // namespace sparsefluid
