#include <algorithm>
#include <numeric>

#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

using Sizes = std::vector<int64_t>;

// Checks one list of sections, and returns its total.
int64_t Total(const InferContext& c, Key attr) {
  const Sizes& sections = c.Attr<Sizes>(attr);
  Require(sections.empty() || std::ssize(sections) == c.OutputCount("Out"), attr.text(), " has ",
          sections.size(), " entries, but there are ", c.OutputCount("Out"), " outputs");
  int64_t total = 0;
  for (const int64_t size : sections) {
    Require(size >= 0 && !__builtin_add_overflow(total, size, &total), attr.text(),
            " cannot hold the size ", size);
  }
  return total;
}

void InferSplitSelectedRows(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Sizes& heights = c.Attr<Sizes>("height_sections");
  const bool by_position = !c.Attr<Sizes>("rows_sections").empty();
  Require(by_position || !heights.empty(), "needs rows_sections or height_sections");
  Total(c, "height_sections");
  const int64_t rows = Total(c, "rows_sections");
  Require(!by_position || x.has_no_rows() || SizesFit(rows, x.row_count()),
          "rows_sections adds up to ", rows, ", but ", c.In("X"), " has ", x.row_count(), " rows");
  for (int64_t i = 0; i < c.OutputCount("Out"); ++i) {
    c.SetOutput("Out", {x.kind, x.dtype, heights.empty() ? x.dims : x.dims.With(0, heights[i])}, i);
  }
}

// X's entries in the order that the outputs take them.
struct Sections {
  Tensor positions;  // Undefined if that is X's own order.
  Tensor ids;
  Sizes counts;
};

Sections FindSections(const KernelContext& c) {
  const Argument& x = c.In("X");
  if (const Sizes& counts = c.Attr<Sizes>("rows_sections"); !counts.empty()) {
    return {{}, *x.meta.rows, x.meta.has_no_rows() ? Sizes(counts.size()) : counts};
  }
  Sizes ends = c.Attr<Sizes>("height_sections");
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const int64_t height = x.meta.dims[0];
  const Span<const int64_t> ids = x.meta.rows->span<const int64_t>();
  c.CheckIds(JustOne(x), ids, {}, ids.data, IdCheck::kSectionOf, x,
             height > 0 ? std::min(height, ends.back()) : ends.back());

  Sections sections{Tensor(c.place(), DType::kInt64, {ids.size}),
                    Tensor(c.place(), DType::kInt64, {ids.size}), Sizes(ends.size())};
  c.row_kernels().GroupBySection(ids, SpanOf(ends), sections.positions.data<int64_t>(),
                                 sections.ids.data<int64_t>(), sections.counts.data());
  return sections;
}

struct SplitRowsKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Sections sections = FindSections(c);
    const Tensor values =
        sections.positions.defined() ? Pick(c, c.Values("X"), sections.positions) : c.Values("X");
    SetSections(c.Outputs("Out"), sections.ids, values, sections.counts);
  }
};

void MakeSplitSelectedRowsGrad(GradBuilder& g) {
  if (std::get<Sizes>(g.forward().attrs.at("rows_sections")).empty()) return g.AddDerivedOp();
  g.Add({"sum",
         {{"X", g.OutputGrads("Out")}},
         {{"Out", g.InputGrads("X")}},
         {{"merge", false}, {"height", std::max<int64_t>(g.Input("X").dims[0], 0)}}});
}

// With each row's old position as its id, a merge puts the rows back in X's order.
template <class T>
struct SplitGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    Require(c.Attr<Sizes>("rows_sections").empty(), "a split by position is undone by sum");
    const Sections sections = FindSections(c);
    std::vector<kernels::SparseRows<T>> parts;
    const int64_t* positions = sections.positions.data<int64_t>();
    for (const Argument& grad : c.Inputs("Out@GRAD")) {
      const int64_t count = sections.counts[parts.size()];
      Require(grad.meta.row_count() == count, grad, " has ", grad.meta.row_count(),
              " rows, but must have ", count);
      parts.push_back({{positions, count}, SparseRowsOf<T>(grad).values});
      positions += count;
    }
    c.Set("X@GRAD", Merged(c, parts, c.Meta("X").dims.row_size()).value);
  }
};

}  // namespace

void RegisterSplitSelectedRows(OpRegistry& ops) {
  ops.Add("split_selected_rows", "Cuts a SelectedRows up, keeping the order and the repeats.")
      .Input("X", "The rows to share out.", {.form = Form::kSparse})
      .Output("Out", "One SelectedRows for each section.", {.list = true})
      .Attr("rows_sections", Sizes(), "Cuts by position: how many rows each output takes.")
      .Attr("height_sections", Sizes(),
            "The outputs' heights. Alone, it cuts by id range, and ids count from their range's "
            "start.")
      .PerSample()
      .Infer(InferSplitSelectedRows)
      .Grad(MakeSplitSelectedRowsGrad)
      .KernelForAnyType<SplitRowsKernel>();
  ops.AddGradient("split_selected_rows", {.of = {"X"}}).FloatKernels<SplitGradKernel>();
}

}  // namespace sparsefluid::operators
