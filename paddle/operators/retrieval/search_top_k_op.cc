#include <algorithm>

#include "paddle/kernels/retrieval_kernels.h"
#include "paddle/operators/op.h"
#include "paddle/platform/parallel.h"
#include "paddle/table/store.h"

namespace sparsefluid::operators {
namespace {

constexpr int64_t kBytesInAScan = 32 << 20;

bool IsColumnOf(int64_t rows, const Dims& dims) {
  return dims.Fits({rows}) || dims.Fits({rows, 1});
}

void CheckExclusions(const Argument& exclude, const Argument& query) {
  const VarMeta& meta = exclude.meta;
  Require(meta.lod_level > 0, exclude, " must have a LoD, with a sequence of keys for each query");
  Require(IsColumnOf(kUnknown, meta.dims), exclude, " must be one column of keys, but has shape ",
          meta.dims);
  if (meta.lod == nullptr) return;
  Require(meta.lod->sequence_count() == query.meta.dims[0], exclude, " has ",
          meta.lod->sequence_count(), " sequences, but ", query, " has ", query.meta.dims[0],
          " rows");
}

void InferSearchTopK(InferContext& c) {
  const Argument& query = c.In("Query");
  const Argument& table = c.In("W");
  const int32_t k = c.Attr<int32_t>("k");
  Require(k > 0, "k must be positive, not ", k);
  Require(SizesFit(table.meta.dims[1], query.meta.dims[1]), table, " has width ",
          table.meta.dims[1], ", but ", query, " has width ", query.meta.dims[1]);
  if (c.Has("Keys")) {
    Require(!table.meta.is_sparse(), table, " is a growing table, which has keys of its own");
    Require(IsColumnOf(table.meta.dims[0], c.Meta("Keys").dims), c.In("Keys"), " has shape ",
            c.Meta("Keys").dims, ", but must have a key for each row of ", table,
            ", whose shape is ", table.meta.dims);
  }
  if (c.Has("Exclude")) CheckExclusions(c.In("Exclude"), query);
  VarMeta out = query.meta.WithDims({query.meta.dims[0], k});
  c.SetOutput("Scores", out);
  out.dtype = DType::kInt64;
  c.SetOutput("Found", out);
}

// Each query's keys in ascending order. The host sorts them, so this waits on CUDA.
Tensor SortedExclusions(const KernelContext& c) {
  Tensor keys = c.Ids("Exclude").CopyTo(CPUPlace());
  int64_t* const all = keys.data<int64_t>();
  const std::vector<int64_t> offsets = c.Meta("Exclude").lod->offsets().back();
  const int64_t queries = std::ssize(offsets) - 1;
  ParallelFor(queries, PieceFor(256 * (keys.numel() / std::max<int64_t>(queries, 1) + 1)),
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  std::sort(all + offsets[i], all + offsets[i + 1]);
              });
  keys.MoveTo(c.place());
  return keys;
}

template <class T>
struct SearchKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::RetrievalKernels<T>& retrieval = *c.kernels<T>().retrieval;
    const Tensor scores = c.Allocate("Scores");
    const Tensor found(c.place(), DType::kInt64, scores.dims());
    const Scratch<kernels::Match<T>> best(c.place(), scores.numel());
    SetBytes(c.place(), best.data(), 0, scores.numel() * sizeof(kernels::Match<T>));

    const Tensor excluded = c.Has("Exclude") ? SortedExclusions(c) : Tensor();
    kernels::Search<T> search{.queries = c.Values("Query").matrix<const T>(),
                              .best = {best.data(), scores.dims()[0], scores.dims()[1]}};
    if (excluded.defined()) {
      search.excluded = excluded.data<int64_t>();
      search.offsets = c.Meta("Exclude").lod->placed_innermost().data;
    }
    const auto offer = [&](Tensor keys, Tensor rows) {
      if (scores.numel() == 0 || rows.dims()[0] == 0) return;
      keys.MoveTo(c.place());
      rows.MoveTo(c.place());
      search.keys = keys.defined() ? keys.data<int64_t>() : nullptr;
      search.items = rows.matrix<const T>();
      retrieval.Run(search);
    };
    if (const Store* table = c.In("W").held.store().get()) {
      const int64_t row_bytes = std::max<int64_t>(table->spec().width, 1) * sizeof(T);
      table->Scan(CeilDiv(kBytesInAScan, row_bytes), offer);
    } else {
      offer(c.Has("Keys") ? c.Ids("Keys") : Tensor(), c.Values("W"));
    }

    retrieval.ForEach(kernels::ListMatches<T>{search.best, scores.data<T>(), found.data<int64_t>()},
                      search.best.rows, 256 * search.best.width);
    if (c.Wants("Found")) c.Set("Found", found);
  }
};

}  // namespace

void RegisterSearchTopK(OpRegistry& ops) {
  const InputRules optional_keys{.elements = Elements::kIds, .optional = true};
  ops.Add("search_top_k",
          "The k rows of W that have the largest inner products with each query, the best first. "
          "Of equals the lower key wins, and NaN is the worst. It never holds all the scores.")
      .Input("Query", "[B, D].", {.rank = 2})
      .Input("W", "[items, D], or a growing table.", {.form = Form::kDenseOrTable, .rank = 2})
      .Input("Keys", "One for each row of a dense W. By default, the row numbers.", optional_keys)
      .Input("Exclude", "For each query, a sequence of keys to leave out.", optional_keys)
      .Output("Scores", "[B, k], with Query's LoD; -inf where no item is left.")
      .Output("Found", "Their keys, as int64; -1 where no item is left.", {.optional = true})
      .Attr("k", int32_t{1}, "How many to find.")
      .PerSample()
      .Infer(InferSearchTopK)
      .NoGrad()
      .FloatKernels<SearchKernel>();
}

}  // namespace sparsefluid::operators
