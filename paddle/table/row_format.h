// How rows lie in memory. Every read of a table's rows, fixed or growing, is decoded here, so a new
// format changes no op.
#pragma once

#include <string>

#include "paddle/base/halves.h"
#include "paddle/kernels/pool_kernels.h"
#include "paddle/tensor/tensor.h"

namespace sparsefluid {

struct RowFormat {
  DType dtype = DType::kFloat32;  // Of the numbers that are read and written.
  int64_t width = 0;
  Half half = Half::kNone;  // If set, float32 numbers are stored in 16 bits.
  // If set, a row is a float32 scale and then an int8 multiple of it for each number. Such rows
  // cannot be updated, so only compact models have them, through EncodeRow and DecodeRows.
  bool is_int8 = false;

  bool operator==(const RowFormat&) const = default;
  // Returns the name of the type that is stored, such as "float16".
  std::string name() const;
  int64_t row_bytes() const {
    if (is_int8) return int64_t{sizeof(float)} + width;
    return width * (half == Half::kNone ? SizeOf(dtype) : 2);
  }

  // Calls `use` with a number of the type that is stored.
  template <class Use>
  void WithStoredType(Use use) const {
    if (half == Half::kFloat16) return use(Float16{});
    if (half == Half::kBFloat16) return use(BFloat16{});
    dtype == DType::kFloat32 ? use(float{}) : use(double{});
  }

  // Both take floats of either type, on any place, and wait for it. The first throws if a finite
  // number would be stored as an infinity. The second also throws if a number is not finite.
  void RequireNoOverflow(const Tensor& rows) const { RequireStorable(rows, false); }
  void RequireFinite(const Tensor& rows) const { RequireStorable(rows, true); }
  void RequireStorable(const Tensor& rows, bool must_be_finite) const;

  // Returns the bytes that store `rows`, on `place`. Throws if their type or width differs, or if
  // they overflow.
  Tensor Encode(Tensor rows, Place place) const;

  // These two are for rows of float32, float16 or int8 that lie anywhere on the host. The numbers
  // must be finite and in range.
  void EncodeRow(const float* numbers, std::byte* row) const;
  void DecodeRows(const std::byte* const* rows, Matrix<float> numbers) const;
};

// A view of rows in some format, on the current place. A slot is a row's position among them, and
// kNoSlot reads as zeros.
class StoredRows {
 public:
  StoredRows(Place place, RowFormat format, RawRows memory)
      : place_(place), format_(format), memory_(memory) {}
  // The rows of a dense tensor, which must outlive this.
  explicit StoredRows(const Tensor& dense);

  // Each returns [rows, width].
  Tensor Gather(Span<const int64_t> slots) const;
  Tensor Copy(int64_t begin, int64_t end) const;

  // For the kernels that pool. Throws unless the rows decode to T.
  template <class T>
  kernels::StoredMatrix<T> As() const;
  // Gathers each lookup's rows, and perhaps pools them, into its own output.
  template <class T>
  void LookUp(Span<const kernels::Lookup<T>> lookups) const;

 private:
  Place place_;
  RowFormat format_;
  RawRows memory_;
};

}  // namespace sparsefluid
