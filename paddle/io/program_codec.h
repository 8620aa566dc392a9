// A program as bytes, in the wire format of Fluid's ProgramDesc.
#pragma once

#include <string>
#include <string_view>

#include "paddle/framework/program.h"

namespace sparsefluid {

std::string SerializeProgram(const Program& program);

// Throws if the bytes are not a program. An op that this library lacks is an error only when run.
Program ParseProgram(std::string_view bytes);

}  // namespace sparsefluid
