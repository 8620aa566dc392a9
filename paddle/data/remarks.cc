#include "paddle/data/remarks.h"

#include "paddle/base/error.h"

namespace sparsefluid::data {

const char* FaultOf(Remark remark) {
  switch (remark) {
    case Remark::kUnreadable:
      return "is not a plain number, true or false";
    case Remark::kHuge:
      return "exceeds the limit of 1e+100";
    case Remark::kLongList:
      return "has more numbers than the lists of the first rows in training";
    case Remark::kBadValue:
      return "is a bag in which not every item is an id and a finite value, as in 7:0.5";
    case Remark::kCommaDoubt:
    case Remark::kPointDoubt:
      return "could have decimals or thousands; write the column with a decimal point and no "
             "grouping";
    default:
      if (remark < Remark::kRounded) return nullptr;
      return Describe(static_cast<IdFault>(static_cast<int>(remark) - kIdFaultOffset));
  }
}

const char* Remarks::FaultIn(const Noticed& noticed, const Recipe& recipe) const {
  const bool has_commas =
      recipe.columns[noticed.column].decimal_comma || Has(noticed.column, Remark::kDecimalComma);
  const Remark settled = has_commas ? Remark::kCommaDoubt : Remark::kPointDoubt;
  return noticed.remark == settled ? nullptr : FaultOf(noticed.remark);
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
