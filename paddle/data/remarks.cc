#include "paddle/data/remarks.h"

#include <algorithm>
#include <utility>

#include "paddle/base/error.h"

namespace sparsefluid::data {
namespace {

constexpr std::pair<IdFault, Remark> kRemarksOfIdFaults[] = {
    {IdFault::kRounded, Remark::kRounded},
    {IdFault::kNeedsRule, Remark::kNeedsRule},
    {IdFault::kBareCount, Remark::kBareCount},
    {IdFault::kBytesLiteral, Remark::kBytesLiteral},
    {IdFault::kAbridged, Remark::kAbridged}};

}  // namespace

const char* IdFaultIn(Remark remark) {
  for (const auto& [fault, of_fault] : kRemarksOfIdFaults) {
    if (of_fault == remark) return Describe(fault);
  }
  return nullptr;
}

Remark Remarks::RemarkOf(IdFault fault) {
  return std::ranges::find(kRemarksOfIdFaults, fault, &std::pair<IdFault, Remark>::first)->second;
}

const char* Remarks::FaultIn(const Noticed& noticed, const Recipe& recipe) const {
  const bool has_commas =
      recipe.columns[noticed.column].decimal_comma || Has(noticed.column, Remark::kDecimalComma);
  if (noticed.remark == (has_commas ? Remark::kPointDoubt : Remark::kCommaDoubt)) {
    return "could have decimals or thousands";
  }
  switch (noticed.remark) {
    case Remark::kUnreadable:
      return "is not a finite number";
    case Remark::kHuge:
      return "is too large a number";
    case Remark::kLongList:
      return "has more numbers than any that the model was trained on";
    case Remark::kBadValue:
      return "has an item that is not id:value";
    default:
      return IdFaultIn(noticed.remark);
  }
}

void Remarks::RequireNoFault(const Recipe& recipe) const {
  for (const Noticed& noticed : all_) {
    if (const char* const fault = FaultIn(noticed, recipe)) {
      Fail("the cell of \"", recipe.columns[noticed.column].name, "\" in row ", noticed.row, " ",
           fault);
    }
  }
}

}  // namespace sparsefluid::data
