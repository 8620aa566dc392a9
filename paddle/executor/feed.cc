#include "paddle/executor/feed.h"

namespace sparsefluid {
namespace {

template <class... Parts>
void RequireOfFeed(bool condition, const VarDesc& declared, const Parts&... problem) {
  Require(condition, "the feed \"", declared.name, "\" ", problem...);
}

void CheckValues(const VarDesc& declared, const Dims& expected, const Tensor& values) {
  const bool both_ids = IsInteger(declared.dtype) && IsInteger(values.dtype());
  RequireOfFeed(both_ids || values.dtype() == declared.dtype, declared, "is ", values.dtype(),
                ", but its variable is declared as ", declared.dtype);
  RequireOfFeed(expected.Fits(values.dims()), declared, "has shape ", values.dims(),
                ", but its variable is declared as ", expected);
}

LoDTensor CheckedDense(const VarDesc& declared, LoDTensor fed) {
  if (declared.dims.rank() == fed.dims().rank() + 1 && declared.dims.back() == 1) {
    fed.set_values(fed.Reshaped(Dims(fed.dims()).Append(1)));
  }
  CheckValues(declared, declared.dims, fed);
  RequireOfFeed(fed.lod().depth() >= declared.lod_level, declared, "has a LoD of ",
                fed.lod().depth(), " levels, but its variable has lod_level ", declared.lod_level,
                "; feed a LoDTensor or a (values, offsets) pair");
  if (!fed.lod_fits()) {
    RequireOfFeed(false, declared, "has ", fed.dims()[0], " rows, but its LoD ends at ",
                  fed.lod().row_count());
  }
  return fed;
}

}  // namespace

Variable CheckedFeed(const VarDesc& declared, const Variable& fed) {
  RequireOfFeed(fed.kind() == declared.kind, declared, "is a ", fed.kind(),
                ", but its variable is a ", declared.kind);
  if (declared.kind == VarKind::kLoDTensor) {
    RequireOfFeed(fed.has_value(), declared, "has no value");
    return CheckedDense(declared, *fed.tensor());
  }
  SelectedRows sparse = fed.ReadSelectedRows();
  if (sparse.count() > 0 && sparse.value.defined()) {
    CheckValues(declared, declared.dims.With(0, kUnknown), sparse.value);
  }
  return sparse;
}

}  // namespace sparsefluid
