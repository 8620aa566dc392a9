#include "paddle/operators/init/initializer_attrs.h"
#include "paddle/table/table.h"

namespace sparsefluid::operators {
namespace {

std::optional<NormalRows> NormalRowsOf(const OpContext& c) {
  const auto& name = c.Attr<std::string>("distribution");
  if (name == "uniform") return std::nullopt;
  Require(name == "normal" || name == "truncated_normal",
          "distribution must be uniform, normal or truncated_normal, not ", name);
  return NormalRows{NormalOf<PortableNormal>(c), name == "truncated_normal"};
}

TableSpec SpecOf(const OpContext& c) {
  const TablePolicy policy{c.Attr<int64_t>("min_count"), c.Attr<int64_t>("max_waiting"),
                           c.Attr<int64_t>("ttl_steps"), c.Attr<int64_t>("max_keys"),
                           EvictionRuleNamed(c.Attr<std::string>("eviction"))};
  const Tiering tiering{c.Attr<int64_t>("memory_limit"), c.Attr<std::string>("spill_dir")};
  return Checked({DTypeAttr(c), c.Attr<int64_t>("width"), UniformOf(c), policy,
                  HalfNamed(c.Attr<std::string>("stored_as")), NormalRowsOf(c), tiering});
}

void InferCreateTable(InferContext& c) {
  const TableSpec spec = SpecOf(c);
  c.SetOutput("Out", {VarKind::kSelectedRows, spec.dtype, {0, spec.width}});
}

template <class T>
struct CreateTableKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Out("Out").held = std::make_shared<Table>(c.place(), SpecOf(c));
  }
};

}  // namespace

void RegisterCreateTable(OpRegistry& ops) {
  OpSchema& schema =
      ops.Add("create_table", "Makes a growing table with no keys.")
          .Output("Out", "The new table.")
          .Attr("width", int64_t{0}, "The numbers in each row.")
          .Attr("min_count", TablePolicy().min_count,
                "The occurrences after which a key gets its row.")
          .Attr("max_waiting", TablePolicy().max_waiting,
                "The keys whose occurrences can be counted at once; a power of two.")
          .Attr("ttl_steps", int64_t{0}, "The steps after which an unused key goes; 0 for never.")
          .Attr("max_keys", int64_t{0}, "Beyond it, keys are evicted; 0 for no limit.")
          .Attr("eviction", ToString(EvictionRule::kLru),
                "Which go first: `lru`, the least recently used, or `lfu`, the least frequently.")
          .Attr("memory_limit", int64_t{0}, "The bytes beyond which rows spill; 0 for no limit.")
          .Attr("spill_dir", std::string(), "The folder that they spill to.")
          .Attr("stored_as", std::string(),
                "`float16` or `bfloat16`, to halve a float32 table's rows.")
          .Attr("distribution", std::string("uniform"),
                "Of new rows. `normal` and `truncated_normal` take the place of a lookup's own.");
  AddNormalAttrs(AddUniformAttrs(AddDTypeAttr(schema)))
      .PerSample()
      .Infer(InferCreateTable)
      .NoGrad()
      .FloatKernels<CreateTableKernel>();
}

}  // namespace sparsefluid::operators
