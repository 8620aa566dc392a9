// What a reader of cells has noticed, and which of that is an error.
#pragma once

#include <vector>

#include "paddle/data/recipe.h"

namespace sparsefluid::data {

// What a reader noticed in a cell. Whether it is an error may depend on other rows.
enum class Remark {
  kUnreadable,  // As a number.
  kHuge,        // Sums of its square might overflow.
  kLongList,    // It has more numbers than the recipe has positions.
  kBadValue,    // An item of a bag is not `id:value`.
  kMissing,     // A label or a weight.
  kNegative,    // A weight.
  kCommaDoubt,  // As in 1,250, the mark could be for decimals or thousands.
  kPointDoubt,
  kDecimalComma,  // It shows that commas mark decimals.
  kWord,          // A label such as "true" or "no".
  kNotBinary,     // A label other than 0 or 1.
  kBrackets,      // A bag that is written as a list, under a rule that does not read those.
  // One for each IdFault, in its order.
  kRounded,
  kNeedsRule,
  kBareCount,
  kBytesLiteral,
  kAbridged,
};

inline constexpr int kIdFaultOffset =
    static_cast<int>(Remark::kAbridged) - static_cast<int>(IdFault::kAbridged);

// Returns what is wrong with a feature's cell that has that remark, as a phrase that follows
// "which", or null if nothing is. Whether a doubt is a fault depends on the column's other cells.
const char* FaultOf(Remark remark);

// Keeps the first remark of each kind in each column.
class Remarks {
 public:
  struct Noticed {
    int64_t column;  // In the recipe.
    Remark remark;
    int64_t row;
  };

  // It keeps its memory.
  void Reset(size_t columns) {
    seen_.assign(columns, 0);
    all_.clear();
  }
  void Add(int64_t column, Remark remark, int64_t row) {
    if (!Has(column, remark)) all_.push_back({column, remark, row});
    seen_[column] |= BitOf(remark);
  }
  // It does nothing for IdFault::kNone.
  void Add(int64_t column, IdFault fault, int64_t row) {
    if (fault == IdFault::kNone) return;
    Add(column, static_cast<Remark>(static_cast<int>(fault) + kIdFaultOffset), row);
  }

  const std::vector<Noticed>& all() const { return all_; }
  // Why that cell of a feature cannot be scored, or null if it can.
  const char* FaultIn(const Noticed& noticed, const Recipe& recipe) const;
  void RequireNoFault(const Recipe& recipe) const;

 private:
  static uint32_t BitOf(Remark remark) { return 1U << static_cast<int>(remark); }
  bool Has(int64_t column, Remark remark) const { return (seen_[column] & BitOf(remark)) != 0; }

  std::vector<uint32_t> seen_;
  std::vector<Noticed> all_;
};

}  // namespace sparsefluid::data
