#include "paddle/operators/embedding/lookup.h"

#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

kernels::Padding PaddingOf(const OpContext& c) {
  const int64_t id = c.Attr<int64_t>("padding_idx");
  return {id != -1 || c.Attr<bool>("literal_padding"), id};
}

void MakeLookupGrad(GradBuilder& g) {
  // A computed SelectedRows needs its gradient by position, but a lookup gives it by key.
  const VarDesc& w = g.Input("W");
  if (w.kind == VarKind::kSelectedRows && !w.persistable && !w.stop_gradient) {
    FailIn(g.forward(),
           Str("W (\"", w.name, "\") is a SelectedRows that is not a persistable table, ",
               "so it cannot take a gradient; set its stop_gradient"));
  }
  g.AddDerivedOp();
}

void InferLookupGrad(InferContext& c) {
  const VarMeta& w = c.Meta("W");
  const bool sparse = w.is_sparse() || c.Attr<bool>("is_sparse");
  c.SetOutput("W@GRAD", sparse ? VarMeta{VarKind::kSelectedRows, w.dtype, w.dims} : w);
}

template <class T>
struct LookupGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    Argument& out = c.Out("W@GRAD");
    const kernels::Padding padding = PaddingOf(c);
    Tensor ids = c.Ids("Ids");
    ids = ids.Reshaped({ids.numel()});
    Tensor grads = c.Values("Out@GRAD").Reshaped({ids.numel(), out.meta.dims[1]});
    if (!out.meta.is_sparse()) {
      c.CheckIds(JustOne(c.In("Ids")), ids.span<const int64_t>(), padding, ids.data<int64_t>(),
                 IdCheck::kRowOf, c.In("W"), out.meta.dims[0]);
    }
    if (padding.enabled) DropPadding(c, padding, ids, grads);
    if (out.meta.is_sparse()) return c.SetRows(out, ids, grads);

    const Tensor dense = Tensor::Zeros(c.place(), DTypeOf<T>(), out.meta.dims);
    if (ids.numel() > 0) AddRowsInto<T>(c, {{ids.span<const int64_t>(), grads.data<T>()}}, dense);
    c.Set(out, dense);
  }

  static void DropPadding(const KernelContext& c, kernels::Padding padding, Tensor& ids,
                          Tensor& grads) {
    const Tensor positions(c.place(), DType::kInt64, ids.dims());
    const int64_t kept =
        c.row_kernels().SkipPadding(ids.span<const int64_t>(), padding, positions.data<int64_t>());
    if (kept == ids.numel()) return;
    ids = Pick(c, ids, positions.SliceRows(0, kept));
    grads = Pick(c, grads, positions.SliceRows(0, kept));
  }
};

}  // namespace

OpSchema& AddPaddingAttrs(OpSchema& schema) {
  return schema
      .Attr("padding_idx", int64_t{-1},
            "An id that reads as zeros and gets no gradient; -1 for none.")
      .Attr("literal_padding", false, "Makes `padding_idx` an id even when it is -1.");
}

OpSchema& AddAbsentKeyAttrs(OpSchema& schema) {
  return AddUniformAttrs(
      schema.Attr("auto_grown_table", true, "If false, an absent key is an error.")
          .Attr("is_test", false, "If true, an absent key reads as zeros and W does not change."));
}

Query QueryOf(const OpContext& c, Absent absent) {
  return {SpanOf(c.Inputs("Ids")), PaddingOf(c), absent};
}

Query QueryOf(const OpContext& c) {
  if (c.Attr<bool>("is_test")) return QueryOf(c, Absent::kZeros);
  Query query = QueryOf(c, c.Attr<bool>("auto_grown_table") ? Absent::kInserted : Absent::kError);
  query.initializer = UniformOf(c);
  return query;
}

VarMeta LookupMeta(const VarMeta& w, const VarMeta& ids, bool drop_final_one) {
  const int rank = ids.dims.rank();
  const bool drop = drop_final_one && rank > 1 && SizesFit(ids.dims.back(), 1);
  const Dims dims = ids.dims.First(drop ? rank - 1 : rank).Append(w.dims[1]);
  return {VarKind::kLoDTensor, w.dtype, dims, ids.lod_level, ids.lod};
}

void InferLookup(InferContext& c, bool drop_final_one) {
  const VarMeta& w = c.Meta("W");
  const VarMeta& ids = c.Meta("Ids");
  if (!ids.is_sparse()) {
    c.SetOutput("Out", LookupMeta(w, ids, drop_final_one));
  } else if (c.DeclaredKind("Out") == VarKind::kSelectedRows) {
    c.SetOutput(
        "Out",
        {.kind = VarKind::kSelectedRows, .dtype = w.dtype, .dims = w.dims, .rows = ids.rows});
  } else {
    c.SetOutput("Out", {VarKind::kLoDTensor, w.dtype, {ids.row_count(), w.dims[1]}});
  }
}

void RunLookup(KernelContext& c, const Query& query) {
  c.Set("Out", FoundRows(c, c.In("W"), query).Gather());
}

void AddLookupGradient(OpRegistry& ops, OpSchema& schema) {
  schema.Grad(MakeLookupGrad);
  ops.AddGradient(schema.type, {.of = {"W"}, .reads = {"Ids"}})
      .Infer(InferLookupGrad)
      .FloatKernels<LookupGradKernel>();
}

}  // namespace sparsefluid::operators
