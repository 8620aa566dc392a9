#include "paddle/data/remarks.h"

#include "paddle/base/error.h"

namespace sparsefluid::data {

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
      return nullptr;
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
