// A table's whole state as a head and a stream of small pieces on the host, for checkpoints.
// docs/formats.md describes them. The caller holds a StepLock throughout, or has the table to
// itself.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "paddle/table/table.h"

namespace sparsefluid {

inline constexpr int64_t kPieceBytes = 16 << 20;

struct TableHead {
  TableSpec spec;
  int64_t keys = 0;
  int64_t height = 0;
  TableCounters counters;
  std::map<std::string, double> states;
};

// Arrays with one number of rows, in order of partition. Their names tell what they are: "removed"
// keys, the table's columns, or the "buckets" of the admission filter with their "entries".
struct TablePiece {
  struct Array {
    std::shared_ptr<std::byte> memory;
    int64_t row_bytes;
  };
  using Views = std::map<std::string, ConstRawRows, std::less<>>;

  std::map<std::string, Array> arrays;
  int64_t rows = 0;
  int first_partition = 0;
  int last_partition = 0;
};

class TableSaver {
 public:
  explicit TableSaver(std::shared_ptr<Table> table);

  TableHead head() const;
  // The checkpoint that the table was last saved as or loaded from. Empty if its changes since then
  // are not known.
  std::string baseline() const;

  // Removed keys come first. A piece lasts for the call.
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
  // Takes one piece's arrays, on the host. The caller has checked their shapes and bucket numbers.
  void Add(const TablePiece::Views& piece);
  void Finish(const std::string& checkpoint);

 private:
  void Prepare(int64_t most_keys);
  void DropNewStates();

  std::shared_ptr<Table> table_;
  std::unique_lock<FairLock> lock_;
  TableHead head_;
};

}  // namespace sparsefluid
