// Takes a table's state out, and puts it back, a small piece at a time. The caller holds a StepLock
// throughout, or has the table to itself.
#pragma once

#include <memory>
#include <string>

#include "paddle/table/piece.h"
#include "paddle/table/table.h"

namespace sparsefluid {

class TableSaver {
 public:
  explicit TableSaver(std::shared_ptr<Table> table);

  TableHead head() const;
  // The checkpoint that the table was last saved as or loaded from. Empty if its changes since then
  // are not known.
  std::string baseline() const;

  // Removed keys come first. No piece is empty, or has much more than kPieceBytes.
  void ForEachPiece(bool only_changes, FunctionRef<void(const TablePiece&)> write) const;

  // Call it once the pieces are safely stored. Changes then count from here. It cannot fail.
  void MarkSaved(const std::string& checkpoint);

 private:
  std::shared_ptr<Table> table_;
};

// Refills a table in place, so that loading needs no second copy. Keeps readers out while it lives.
class TableLoader {
 public:
  // Checks the head against the table, and takes all the memory that filling needs. Until Start,
  // the table has not changed. Its own policy stays in force.
  TableLoader(std::shared_ptr<Table> table, TableHead head, int64_t most_keys);
  ~TableLoader();
  TableLoader(const TableLoader&) = delete;
  TableLoader& operator=(const TableLoader&) = delete;

  void Start();
  // The piece must have passed TablePiece::Of and RequireKnownBuckets, with this head or an earlier
  // one of the same table.
  void Add(const TablePiece& piece);
  void Finish(const std::string& checkpoint);

 private:
  void Prepare(int64_t most_keys);
  void DropNewStates();

  std::shared_ptr<Table> table_;
  std::unique_lock<FairLock> lock_;
  TableHead head_;
};

// A whole state in one set of arrays, as a PyTorch module has it: the rows, and with `min_count`
// the buckets. These take the locks that they need.
struct TableState {
  TableHead head;
  HostArrays arrays;
};
HostArrays LayoutOfState(const TableHead& head);
TableState CopyState(const std::shared_ptr<Table>& table);
// The table gets the policy of `spec`, and not the head's. Throws if a key repeats.
std::shared_ptr<Table> NewTableFrom(Place place, const TableSpec& spec, const TableState& state);

}  // namespace sparsefluid
