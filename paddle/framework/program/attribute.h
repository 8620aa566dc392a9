// The constants that configure an op.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace sparsefluid {

using Attribute = std::variant<bool, int32_t, int64_t, double, std::string, std::vector<int32_t>,
                               std::vector<int64_t>, std::vector<double>>;
using AttributeMap = std::map<std::string, Attribute>;

// `value` in the type of `like`, if it can be one without loss: 1 may be true, or 1.0.
//
// A real number keeps the digits of a float32, which is what a serialized program can hold. So
// 0.1 stays 0.1 for a float64 kernel, and a program gives the same bits before and after saving.
std::optional<Attribute> Converted(const Attribute& value, const Attribute& like);

std::string TypeNameOf(const Attribute& value);
std::string Show(const Attribute& value);

}  // namespace sparsefluid
