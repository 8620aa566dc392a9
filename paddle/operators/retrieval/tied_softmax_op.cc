// The logits are made a tile at a time, and made again for the gradient.
#include <algorithm>
#include <vector>

#include "paddle/kernels/softmax_kernels.h"
#include "paddle/operators/common/found_rows.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferTiedSoftmax(InferContext& c) {
  const Argument& query = c.In("Query");
  const Argument& table = c.In("W");
  const Dims& dims = query.meta.dims;
  Require(dims.rank() > 1, query, " must have at least 2 dimensions, but its shape is ", dims);
  Require(SizesFit(table.meta.dims[1], dims.back()), table, " has width ", table.meta.dims[1],
          ", but ", query, " has width ", dims.back());
  const VarMeta each = query.meta.WithDims(dims.With(dims.rank() - 1, 1));
  const Dims& given = c.Meta("Label").dims;
  Require(given.Fits(each.dims) || given.Fits(dims.First(dims.rank() - 1)), c.In("Label"),
          " must have shape ", each.dims, ", not ", given);
  c.SetOutput("Loss", each);
  c.SetOutput("LogSums", each);
  c.SetOutput("Items", {.dtype = DType::kInt64, .dims = {kUnknown, 0}});
}

void InferTiedSoftmaxGrad(InferContext& c) {
  const VarMeta& w = c.Meta("W");
  c.SetOutput("W@GRAD", w.is_sparse() ? VarMeta{VarKind::kSelectedRows, w.dtype, w.dims} : w);
}

template <class T>
class TiedSoftmax {
 public:
  explicit TiedSoftmax(const KernelContext& c)
      : c_(c),
        math_(c),
        softmax_(*c.kernels<T>().softmax),
        store_(StoreIn(c.In("W"))),
        labels_(c.Ids("Label")),
        padding_{c.Attr<bool>("has_padding"), c.Attr<int64_t>("padding_idx")},
        queries_(c.Values("Query").Reshaped({labels_.numel(), c.Meta("Query").dims.back()})),
        // A tile should stay in the cache. The CPU's products are slower at a power of two.
        side_(c.place().is_cpu() ? 960 : 4096) {
    if (store_ != nullptr) return;
    c.CheckIds(JustOne(c.In("Label")), labels_.span<const int64_t>(), padding_,
               labels_.data<int64_t>(), IdCheck::kRowOf, c.In("W"), c.Meta("W").dims[0]);
  }

  struct Results {
    Tensor losses, log_sums;
    int64_t items;
  };

  Results Forward() const {
    const int64_t count = labels_.numel();
    const Scratch<kernels::LossSoFar<T>> so_far(c_.place(), count);
    SetBytes(c_.place(), so_far.data(), 0, count * sizeof(kernels::LossSoFar<T>));
    Results results{New({count}), New({count}), 0};
    ForEachPart(INT64_MAX, [&](const Part& part) {
      results.items += part.rows.dims()[0];
      ForEachTile(part, [&](const kernels::LogitTile<T>& tile, int64_t first) {
        softmax_.ForEachRow(kernels::AddTileToLoss<T>{tile, so_far.data() + first},
                            tile.logits.rows, tile.logits.width);
      });
    });
    softmax_.ForEachRow(
        kernels::FinishTiledLoss<T>{so_far.data(), LabelsFrom(0), results.losses.template data<T>(),
                                    results.log_sums.template data<T>()},
        count, 1);
    return results;
  }

  // Keys that were added after the forward op come after its `items`, and are left out.
  void Backward(const Tensor& log_sums, int64_t items) const {
    const bool of_queries = c_.Wants("Query@GRAD");
    const bool of_table = c_.Wants("W@GRAD");
    Require(!of_table || store_ == nullptr || !store_->spec().policy.keeps_times(), c_.In("W"),
            " has ttl_steps or max_keys, but this loss updates every key in every step, so none "
            "would look unused; train such a table with sampled_softmax");
    const int64_t width = queries_.dims()[1];
    const Tensor query_grads = Zeros({of_queries ? labels_.numel() : 0, width});
    const Tensor row_grads = Zeros({of_table ? items : 0, width});
    const Tensor keys(c_.place(), DType::kInt64, {store_ != nullptr ? items : 0});
    const T* const loss_grads = c_.Values("Loss@GRAD").data<T>();
    ForEachPart(items, [&](const Part& part) {
      if (part.keys.defined()) {
        CopyBytes(c_.place(), keys.data<int64_t>() + part.first, c_.place(), part.keys.raw(),
                  part.keys.bytes());
      }
      ForEachTile(part, [&](const kernels::LogitTile<T>& tile, int64_t first) {
        const Matrix<const T> slopes = tile.logits;
        softmax_.ForEachRow(
            kernels::TiledLossGrad<T>{tile, log_sums.data<T>() + first, loss_grads + first},
            slopes.rows, slopes.width);
        if (of_queries)
          AddInto(query_grads, first,
                  math_.Product({slopes}, {part.rows.template matrix<const T>()}));
        if (of_table)
          AddInto(row_grads, part.first,
                  math_.Product({slopes, true}, {QueriesFrom(first, slopes.rows)}));
      });
    });
    if (of_queries) c_.Set("Query@GRAD", query_grads);
    if (!of_table) return;
    store_ != nullptr ? c_.SetRows(c_.Out("W@GRAD"), keys, row_grads) : c_.Set("W@GRAD", row_grads);
  }

 private:
  // Some of the table's rows. A fixed table has no `keys`.
  struct Part {
    Tensor keys, rows;
    int64_t first;
  };

  // Goes through the table's first `limit` rows. Fewer queries get more of them at a time.
  void ForEachPart(int64_t limit, FunctionRef<void(const Part&)> visit) const {
    const int64_t each = side_ * std::clamp<int64_t>(side_ / (labels_.numel() + 1), 1, 15);
    if (store_ == nullptr) {
      const Tensor& table = c_.Values("W");
      for (int64_t first = 0, end = table.dims()[0]; first < end; first += each)
        visit({{}, table.SliceRows(first, std::min(first + each, end)), first});
      return;
    }
    const Tensor sorted = SortedKeys(limit);
    for (int64_t first = 0, end = sorted.numel(); first < end; first += each) {
      const Tensor keys = sorted.SliceRows(first, std::min(first + each, end));
      visit({keys, RowsOf(keys), first});
    }
  }

  // Loading a table reorders its rows, so the sums follow the keys to keep their bits.
  Tensor SortedKeys(int64_t limit) const {
    std::vector<int64_t> keys;
    store_->Scan(side_, [&](const Tensor& some, const Tensor&) {
      const size_t before = keys.size();
      keys.resize(before + some.numel());
      CopyBytes(CPUPlace(), keys.data() + before, some.place(), some.raw(), some.bytes());
    });
    if (limit != INT64_MAX) {
      Require(std::ssize(keys) >= limit, c_.In("W"), " has lost keys since the loss");
      keys.resize(limit);
    }
    std::ranges::sort(keys);
    Tensor sorted(c_.place(), DType::kInt64, {std::ssize(keys)});
    CopyBytes(c_.place(), sorted.raw(), CPUPlace(), keys.data(), sorted.bytes());
    return sorted;
  }

  Tensor RowsOf(const Tensor& keys) const {
    const PinnedRows found = store_->Find(keys.span<const int64_t>(), {});
    if (found.gathered().defined()) return found.gathered();
    return found.rows().Gather(found.positions().span<const int64_t>());
  }

  // `visit` also gets the number of the tile's first query.
  void ForEachTile(const Part& part,
                   FunctionRef<void(const kernels::LogitTile<T>&, int64_t)> visit) const {
    const int64_t count = labels_.numel();
    if (count == 0) return;
    const int64_t each = CeilDiv(count, CeilDiv(count, side_));
    const int64_t* const keys = part.keys.defined() ? part.keys.template data<int64_t>() : nullptr;
    for (int64_t first = 0; first < count; first += each) {
      const Tensor logits = math_.Product({QueriesFrom(first, std::min(each, count - first))},
                                          {part.rows.template matrix<const T>(), true});
      visit({logits.matrix<T>(), keys, part.first, LabelsFrom(first)}, first);
    }
  }

  void AddInto(const Tensor& sums, int64_t first_row, const Tensor& rows) const {
    T* const to = sums.matrix<T>().row(first_row);
    const Dims& dims = rows.dims();
    c_.kernels<T>().dense->Zip(kernels::Add{}, {dims, dims, dims}, to, rows.data<T>(), to);
  }

  Matrix<const T> QueriesFrom(int64_t first, int64_t count) const {
    return queries_.SliceRows(first, first + count).template matrix<const T>();
  }
  kernels::Labels LabelsFrom(int64_t first) const {
    return {labels_.data<int64_t>() + first, padding_};
  }
  Tensor New(const Dims& dims) const { return {c_.place(), DTypeOf<T>(), dims}; }
  Tensor Zeros(const Dims& dims) const { return Tensor::Zeros(c_.place(), DTypeOf<T>(), dims); }

  const KernelContext& c_;
  TensorMath<T> math_;
  const kernels::SoftmaxKernels<T>& softmax_;
  const Store* store_;
  Tensor labels_;
  kernels::Padding padding_;
  Tensor queries_;
  int64_t side_;
};

template <class T>
struct TiedSoftmaxKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [losses, log_sums, items] = TiedSoftmax<T>(c).Forward();
    c.Set("Loss", losses);
    if (c.Wants("LogSums")) c.Set("LogSums", log_sums);
    if (!c.Wants("Items")) return;
    c.Out("Items").meta.dims = {items, 0};
    c.Allocate("Items");
  }
};

template <class T>
struct TiedSoftmaxGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TiedSoftmax<T> softmax(c);
    if (c.Has("LogSums") && c.Has("Items"))
      return softmax.Backward(c.Values("LogSums"), c.Meta("Items").dims[0]);
    const auto again = softmax.Forward();
    softmax.Backward(again.log_sums, again.items);
  }
};

}  // namespace

void RegisterTiedSoftmax(OpRegistry& ops) {
  ops.Add("tied_softmax_loss",
          "The cross entropy of a softmax over each query's inner products with all rows of W. A "
          "label that a growing W lacks counts as one more row, of zeros. It never holds all the "
          "logits.")
      .Input("Query", "Vectors, along the last axis.")
      .Input("W", "[items, width], or a growing table.", {.form = Form::kDenseOrTable, .rank = 2})
      .Input("Label", "A key or a row number for each query.", {.elements = Elements::kIds})
      .Output("Loss", "Query's shape and LoD, with 1 in place of the width.")
      .Output("LogSums", "The log of each softmax's divisor.", {.optional = true})
      .Output("Items",
              "[W's rows, 0], so that the gradient can leave out keys that were added since. "
              "Without this and LogSums, it computes the loss again.",
              {.optional = true})
      .Attr("has_padding", false, "Whether `padding_idx` counts.")
      .Attr("padding_idx", int64_t{-1}, "A label whose queries have no loss.")
      .PerSample()
      .Infer(InferTiedSoftmax)
      .FloatKernels<TiedSoftmaxKernel>();
  ops.AddGradient("tied_softmax_loss", {.of = {"Query", "W"}, .reads = {"Query", "W", "Label"}})
      .Input("LogSums", "The forward op's.", {.optional = true})
      .Input("Items", "The forward op's.", {.elements = Elements::kAny, .optional = true})
      .Infer(InferTiedSoftmaxGrad)
      .FloatKernels<TiedSoftmaxGradKernel>();
}

}  // namespace sparsefluid::operators
