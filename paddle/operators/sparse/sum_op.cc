// `sum`, and `merge_selected_rows`, which is the sum of one SelectedRows.
#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "paddle/operators/common/found_rows.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

bool IsSkipped(const Argument& x) {
  return x.meta.is_sparse() ? x.meta.has_no_rows() : x.meta.dims.numel() == 0;
}

// The input that the others must be like: one that counts, a dense one, and one with a width,
// in that order of importance.
const Argument& Reference(const std::vector<Argument>& inputs) {
  const auto standing = [](const Argument& x) {
    return std::tuple(!IsSkipped(x), !x.meta.is_sparse(), x.meta.dims.row_size() != kUnknown);
  };
  return *std::max_element(inputs.begin(), inputs.end(),
                           [&](const auto& a, const auto& b) { return standing(a) < standing(b); });
}

bool AllSparse(const std::vector<Argument>& inputs) {
  return std::all_of(inputs.begin(), inputs.end(), [](auto& x) { return x.meta.is_sparse(); });
}

void InferSum(InferContext& c) {
  const std::vector<Argument>& inputs = c.Inputs("X");
  const Argument& reference = Reference(inputs);
  const int64_t height = c.Attr<int64_t>("height");
  for (const Argument& x : inputs) {
    if (c.Attr<bool>("by_position")) {
      Require(x.meta.is_sparse() && SizesFit(x.meta.row_count(), reference.meta.row_count()),
              "by_position needs SelectedRows with equally many rows, but ", x, " differs");
    }
    if (IsSkipped(x)) continue;
    RequireSameType(x, reference);
    if (x.meta.is_sparse() && (!reference.meta.is_sparse() || height >= 0)) {
      RequireRowsOf(x, reference);
    } else {
      RequireSameShape(x, reference);
    }
  }
  VarMeta out = reference.meta;
  if (!AllSparse(inputs)) out.kind = VarKind::kLoDTensor;
  if (out.is_sparse() && height >= 0) out.dims[0] = height;
  if (!c.Attr<bool>("by_position")) out.rows = nullptr;
  c.SetOutput("Out", out);
}

void InferMerge(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  c.SetOutput("Out", {x.kind, x.dtype, x.dims});
}

template <class T>
std::vector<kernels::SparseRows<T>> SparseParts(const KernelContext& c) {
  std::vector<kernels::SparseRows<T>> parts;
  for (const Argument& x : c.Inputs("X")) {
    if (x.meta.is_sparse() && !IsSkipped(x)) parts.push_back(SparseRowsOf<T>(x));
  }
  return parts;
}

template <class T>
struct MergeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    Argument& out = c.Out("Out");
    const SelectedRows merged = Merged(c, SparseParts<T>(c), out.meta.dims.row_size());
    c.SetRows(out, merged.rows, merged.value);
  }
};

// Adds the inputs of that kind, from first to last.
template <class T>
Tensor AddValues(const KernelContext& c, VarKind kind) {
  Tensor total;
  for (const Argument& x : c.Inputs("X")) {
    if (x.meta.kind != kind || IsSkipped(x)) continue;
    const Tensor term = Cast(c, c.Values(x), DTypeOf<T>());
    total = total.defined() ? NumberMath<T>(c).Zip(kernels::Add{}, total, term) : term;
  }
  if (total.defined()) return total;
  return Tensor::Zeros(c.place(), DTypeOf<T>(), ValueDims(c.Out("Out").meta));
}

bool HasSparseTerms(const KernelContext& c) {
  return std::ranges::any_of(c.Inputs("X"),
                             [](auto& x) { return x.meta.is_sparse() && !IsSkipped(x); });
}

void StackSparseTerms(const KernelContext& c) {
  std::vector<Tensor> rows;
  std::vector<Tensor> values;
  for (const Argument& x : c.Inputs("X")) {
    if (IsSkipped(x)) continue;
    rows.push_back(*x.meta.rows);
    values.push_back(c.Values(x));
  }
  c.SetRows(c.Out("Out"), Stack(c, rows), Stack(c, values));
}

struct AnySumKernel : OpKernel {
  void Check(const KernelContext& c) const override {
    for (const Argument& x : c.Inputs("X")) {
      if (x.meta.is_sparse() && !c.Out("Out").meta.is_sparse()) CheckRowsOf(c, x, c.Out("Out"));
    }
  }
};

template <class T>
struct SumKernel final : AnySumKernel {
  void Compute(KernelContext& c) const override {
    Check(c);
    if (!c.Out("Out").meta.is_sparse()) return SumDensely(c);
    if (c.Attr<bool>("by_position")) return c.Set("Out", AddValues<T>(c, VarKind::kSelectedRows));
    if (c.Attr<bool>("merge") || !HasSparseTerms(c)) return MergeKernel<T>().Compute(c);
    StackSparseTerms(c);
  }

  static void SumDensely(const KernelContext& c) {
    const auto parts = SparseParts<T>(c);
    Tensor total = AddValues<T>(c, VarKind::kLoDTensor);
    if (parts.empty()) return c.Set("Out", total);

    const Argument& out = c.Out("Out");
    // Where Out is the one dense input, rows are added to it in place: it may be a whole table.
    LoDTensor* const old = out.variable->tensor();
    const bool in_place = IsInput(c, out) && total.raw() == old->raw();
    if (in_place) total = {};
    Tensor& target = in_place ? *old : total;
    target.MakeExclusive();
    AddRowsInto(c, parts, target);
    c.Set("Out", target);
  }

  static bool IsInput(const KernelContext& c, const Argument& out) {
    const std::vector<Argument>& inputs = c.Inputs("X");
    return std::any_of(inputs.begin(), inputs.end(), [&](const Argument& x) {
      return x.variable == out.variable && !x.meta.is_sparse();
    });
  }
};

// The merging kernels are for floats, so rows of integers are added on the host.
template <>
struct SumKernel<int64_t> final : AnySumKernel {
  void Compute(KernelContext& c) const override {
    Argument& out = c.Out("Out");
    Check(c);
    if (c.Attr<bool>("by_position") || (!out.meta.is_sparse() && !HasSparseTerms(c)))
      return SetCast(c, "Out", AddValues<int64_t>(c, out.meta.kind));
    if (out.meta.is_sparse() && !c.Attr<bool>("merge") && HasSparseTerms(c))
      return StackSparseTerms(c);

    const int64_t width = std::max<int64_t>(out.meta.dims.row_size(), 0);
    std::vector<int64_t> ids;
    std::vector<int64_t> sums;
    for (const auto& [id, sum] : MergedOnHost(c, width)) {
      ids.push_back(id);
      sums.insert(sums.end(), sum.begin(), sum.end());
    }
    const Tensor rows = Placed(c, ids);
    const Tensor values = Placed(c, sums).Reshaped({rows.numel(), width});
    if (out.meta.is_sparse()) return c.SetRows(out, rows, Cast(c, values, out.meta.dtype));

    std::vector<int64_t> positions(out.meta.dims[0], -1);  // Pick reads -1 as zeros.
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      if (0 <= ids[i] && ids[i] < std::ssize(positions)) positions[ids[i]] = i;
    }
    const Tensor spread = Pick(c, values, Placed(c, positions));
    SetCast(c, "Out",
            NumberMath<int64_t>(c).Zip(kernels::Add{}, AddValues<int64_t>(c, VarKind::kLoDTensor),
                                       spread.Reshaped(out.meta.dims)));
  }

  // Unsigned, so that a sum which overflows wraps around.
  static std::map<int64_t, std::vector<uint64_t>> MergedOnHost(const KernelContext& c,
                                                               int64_t width) {
    std::map<int64_t, std::vector<uint64_t>> sums;
    for (const Argument& x : c.Inputs("X")) {
      if (!x.meta.is_sparse() || IsSkipped(x)) continue;
      const auto values = Cast(c, c.Values(x), DType::kInt64).ToVector<int64_t>();
      auto next = values.begin();
      for (const int64_t id : x.meta.rows->ToVector<int64_t>()) {
        for (uint64_t& sum : sums.try_emplace(id, width).first->second) sum += *next++;
      }
    }
    return sums;
  }
};

// The rows of Out's gradient, dense or merged, that a SelectedRows input was added into.
Tensor UpstreamRows(const KernelContext& c, const Argument& x) {
  const Argument& grad = c.In("Out@GRAD");
  if (!grad.meta.is_sparse()) return FoundRows(c, grad, {JustOne(x)}).Gather();
  const Span<const int64_t> ids = x.meta.rows->span<const int64_t>();
  const Tensor positions(c.place(), DType::kInt64, {ids.size});
  c.row_kernels().FindSorted(grad.meta.rows->span<const int64_t>(), ids, positions.data<int64_t>());
  c.CheckIds(JustOne(x), ids, {}, positions.data<int64_t>(), IdCheck::kKeyOf, grad, INT64_MAX);
  return Pick(c, c.Values(grad), positions);
}

struct SumGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Argument& upstream = c.In("Out@GRAD");
    const bool aligned = c.Attr<bool>("by_position");
    const bool stacked = upstream.meta.is_sparse() && !c.Attr<bool>("merge");
    int64_t next = 0;
    for (size_t i = 0; i < c.Outputs("X@GRAD").size(); ++i) {
      const Argument& x = c.Inputs("X")[i];
      Argument& grad = c.Outputs("X@GRAD")[i];
      const int64_t first = std::exchange(next, next + x.meta.row_count());
      if (!grad.wanted()) continue;
      if (IsSkipped(x)) {
        c.Allocate(grad);
      } else if (!x.meta.is_sparse() || aligned) {
        c.Set(grad, c.Values(upstream));
      } else if (stacked) {
        c.Set(grad, c.Values(upstream).SliceRows(first, next));
      } else {
        c.Set(grad, UpstreamRows(c, x));
      }
    }
  }
};

struct MergeGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("X@GRAD", UpstreamRows(c, c.In("X"))); }
};

}  // namespace

void RegisterSum(OpRegistry& ops) {
  ops.Add(
         "sum",
         "Adds its inputs, skipping empty ones. The result is a SelectedRows only if they all are.")
      .Input("X",
             "Floats or integers, of one type and shape; a SelectedRows counts as [height, width].",
             {.form = Form::kEither, .elements = Elements::kNumber, .list = true})
      .Output("Out", "May be one of the inputs.")
      .Attr(
          "merge", true,
          "For a SelectedRows result: distinct, ascending ids. If false, the inputs' rows in turn.")
      .Attr("height", int64_t{-1}, "That result's height, if the inputs' heights may differ.")
      .Attr("by_position", false, "Adds the values of SelectedRows that have the same rows.")
      .Ignores({"height_sections"})
      .PerSample()
      .Replayable()
      .Chainable()
      .Family(OpFamily::kSum)
      .Infer(InferSum)
      .NumberKernels<SumKernel>();
  ops.AddGradient("sum", {.of = {"X"}}).KernelForAnyType<SumGradKernel>();

  ops.Add("merge_selected_rows", "Adds up the rows that share an id.")
      .Input("X", "Its ids may repeat.", {.form = Form::kSparse})
      .Output("Out", "With distinct, ascending ids.")
      .PerSample()
      .Infer(InferMerge)
      .FloatKernels<MergeKernel>();
  ops.AddGradient("merge_selected_rows", {.of = {"X"}}).KernelForAnyType<MergeGradKernel>();
}

}  // namespace sparsefluid::operators
