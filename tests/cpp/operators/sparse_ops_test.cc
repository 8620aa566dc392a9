// The five operators, through the C++ API.
#include "paddle/framework/operator.h"
#include "paddle/table/table.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;

class SparseOps : public OnTarget {
 protected:
  void PutMatrix(const std::string& name, const Floats& values, int64_t width = 1) {
    *scope.Var(name) = LoDTensor(Tensor::FromVector(values, {std::ssize(values) / width, width}));
  }
  void PutIds(const Ids& ids, LoD lod = {}) {
    *scope.Var("ids") = LoDTensor(Tensor::FromVector(ids, {std::ssize(ids), 1}), std::move(lod));
  }
  void PutRows(const std::string& name, const Ids& ids, const Floats& values, int64_t height,
               int64_t width = 1) {
    *scope.Var(name) =
        SelectedRows{Tensor::FromVector(ids),
                     Tensor::FromVector(values, {std::ssize(values) / width, width}), height};
  }

  void Run(const std::string& type, const SlotMap& inputs, const SlotMap& outputs,
           const AttributeMap& attrs = {}) {
    RunOp({type, inputs, outputs, attrs}, scope, place);
  }
  void LookUp(const std::string& type, const AttributeMap& attrs = {}) {
    Run(type, {{"W", {"w"}}, {"Ids", {"ids"}}}, {{"Out", {"out"}}}, attrs);
  }
  void LookUpGradient(const std::string& type, const AttributeMap& attrs = {}) {
    Run(type + "_grad", {{"W", {"w"}}, {"Ids", {"ids"}}, {"Out@GRAD", {"upstream"}}},
        {{"W@GRAD", {"out"}}}, attrs);
  }
  void Split(const AttributeMap& attrs) {
    Run("split_selected_rows", {{"X", {"x"}}}, {{"Out", {"a", "b"}}}, attrs);
  }

  Floats ValuesOf(const std::string& name) {
    return scope.Var(name)->ReadValues().ToVector<float>();
  }
  Ids RowsOf(const std::string& name) { return scope.Var(name)->ReadRows().ToVector<int64_t>(); }
  void ExpectRows(const std::string& name, const Ids& ids, const Floats& values, int64_t height) {
    EXPECT_EQ(RowsOf(name), ids);
    EXPECT_EQ(ValuesOf(name), values);
    EXPECT_EQ(scope.Var(name)->height(), height);
  }

  Scope scope;
};
INSTANTIATE_TEST_SUITE_P(On, SparseOps, EveryTarget(), TargetName);

TEST_P(SparseOps, LookupRepeatsRowsZeroesPaddingAndKeepsTheLoD) {
  PutMatrix("w", {1, 2, 3, 4, 5, 6, 7, 8}, 2);
  PutIds({2, 0, 2, 3}, LoD({{0, 1, 4}}));
  LookUp("lookup_table", {{"padding_idx", 3}});
  EXPECT_THAT(ValuesOf("out"), ElementsAre(5, 6, 1, 2, 5, 6, 0, 0));
  const LoDTensor& out = *scope.Var("out")->tensor();
  EXPECT_EQ(out.dims(), Dims({4, 2}));
  EXPECT_EQ(out.lod().offsets(), LoD::Levels({{0, 1, 4}}));
  EXPECT_EQ(out.place(), place);

  LookUp("lookup_table_v2");
  EXPECT_EQ(scope.Var("out")->tensor()->dims(), Dims({4, 1, 2}));
}

TEST_P(SparseOps, ABadIdIsNamedAndLeavesTheOutputAsItWas) {
  PutMatrix("w", {1, 2});
  PutMatrix("out", {9});
  PutIds({1, 5000, -3});
  EXPECT_THAT([&] { LookUp("lookup_table"); },
              FailsWith(R"(lookup_table: Ids[1] is 5000 (in "ids"), but W ("w") has 2 rows)"));
  EXPECT_THAT(ValuesOf("out"), ElementsAre(9));
}

TEST_P(SparseOps, DenseLookupGradientStartsFromZeroEveryTime) {
  PutMatrix("w", {0, 0, 0});
  PutIds({1, 1});
  PutMatrix("upstream", {2, 3});
  for (int run = 0; run < 2; ++run) {
    LookUpGradient("lookup_table");
    EXPECT_THAT(ValuesOf("out"), ElementsAre(0, 5, 0));
  }
}

TEST_P(SparseOps, PaddingGetsNoGradient) {
  PutMatrix("w", {1, 1});
  PutIds({0, 1});
  PutMatrix("upstream", {5, 7});
  LookUpGradient("lookup_table", {{"padding_idx", 0}});
  EXPECT_THAT(ValuesOf("out"), ElementsAre(0, 7));
  LookUpGradient("lookup_table", {{"padding_idx", 0}, {"is_sparse", true}});
  ExpectRows("out", {1}, {7}, 2);
}

TEST_P(SparseOps, AGradientOfTheWrongShapeIsRefused) {
  PutMatrix("w", {1, 1});
  PutIds({0, 1});
  PutMatrix("upstream", {5});
  EXPECT_THAT([&] { LookUpGradient("lookup_table"); },
              FailsWith("has shape [1, 1], but must have [2, 1]"));
}

TEST_P(SparseOps, APlainSelectedRowsGrowsInOrderOfFirstAppearance) {
  PutRows("w", {40}, {4, 99}, 1000);  // With a spare row, which the first new key takes.
  PutIds({900, 40, -5, 900});
  LookUp("lookup_sparse_table", {{"min", 7}, {"max", 7}});
  EXPECT_THAT(ValuesOf("out"), ElementsAre(99, 4, 7, 99));
  ExpectRows("w", {40, 900, -5}, {4, 99, 7}, 1000);
  EXPECT_NE(scope.Var("w")->table(), nullptr);

  PutMatrix("upstream", {1, 2, 3, 4});
  LookUpGradient("lookup_sparse_table");
  ExpectRows("out", {900, 40, -5, 900}, {1, 2, 3, 4}, 1000);
}

TEST_P(SparseOps, NewRowsDifferAndDoNotDependOnOrderOrBatch) {
  for (const int seed : {0, 1, -77}) {
    PutRows("w", {}, {}, 0);
    PutIds({1, 2});
    LookUp("lookup_sparse_table", {{"seed", seed}});
    const Floats together = ValuesOf("out");
    EXPECT_NE(together[0], together[1]);

    PutRows("w", {}, {}, 0);
    for (const int64_t key : {2, 1}) {
      PutIds({key});
      LookUp("lookup_sparse_table", {{"seed", seed}});
    }
    EXPECT_THAT(ValuesOf("w"), ElementsAre(together[1], together[0]));
  }
}

TEST_P(SparseOps, ATableThatMayNotGrowStaysAsItIs) {
  PutRows("w", {3}, {1}, 0);
  PutIds({3, 12345});
  EXPECT_THAT(
      [&] {
        LookUp("lookup_sparse_table", {{"auto_grown_table", false}});
      },
      FailsWith("Ids[1] is 12345"));
  LookUp("lookup_sparse_table", {{"is_test", true}});
  EXPECT_THAT(ValuesOf("out"), ElementsAre(1, 0));
  ExpectRows("w", {3}, {1}, 0);
}

TEST_P(SparseOps, SumMergesConcatenatesOrScatters) {
  PutRows("a", {3, 1}, {1, 2}, 4);
  PutRows("b", {1}, {10, 99}, 4);
  PutMatrix("ones", {1, 1, 1, 1});
  Run("sum", {{"X", {"a", "b"}}}, {{"Out", {"out"}}});
  ExpectRows("out", {1, 3}, {12, 1}, 4);
  Run("sum", {{"X", {"a", "b"}}}, {{"Out", {"out"}}}, {{"merge", false}});
  ExpectRows("out", {3, 1, 1}, {1, 2, 10}, 4);
  Run("sum", {{"X", {"a", "ones", "b"}}}, {{"Out", {"dense"}}});
  EXPECT_THAT(ValuesOf("dense"), ElementsAre(1, 13, 1, 2));
  EXPECT_THAT(ValuesOf("ones"), ElementsAre(1, 1, 1, 1));
}

TEST_P(SparseOps, SumMayWriteToAnyOfItsInputs) {
  for (const std::string out : {"a", "b", "c"}) {
    PutMatrix("a", {1, 1});
    PutRows("b", {1}, {10}, 2);
    PutMatrix("c", {100, 200});
    Run("sum", {{"X", {"a", "b", "c"}}}, {{"Out", {out}}});
    EXPECT_THAT(ValuesOf(out), ElementsAre(101, 211));
  }
  PutRows("a", {1}, {1}, 2);
  PutRows("b", {1, 0}, {10, 20}, 2);
  Run("sum", {{"X", {"a", "b", "b"}}}, {{"Out", {"b"}}});
  ExpectRows("b", {0, 1}, {40, 21}, 2);
}

TEST_P(SparseOps, SumIntoATableCopiesNothingAndSparesOtherReaders) {
  PutMatrix("table", {1, 2});
  PutRows("rows", {1}, {10}, 2);
  const auto scatter = [&] { Run("sum", {{"X", {"rows", "table"}}}, {{"Out", {"table"}}}); };
  scatter();
  const std::byte* const memory = scope.Var("table")->tensor()->raw();
  scatter();
  EXPECT_EQ(scope.Var("table")->tensor()->raw(), memory);

  const Tensor reader = *scope.Var("table")->tensor();
  scatter();
  EXPECT_THAT(reader.ToVector<float>(), ElementsAre(1, 22));

  PutRows("rows", {0, 2}, {5, 5}, 2);
  EXPECT_THAT(scatter, FailsWith("X[0].rows[1] is 2"));
  EXPECT_THAT(ValuesOf("table"), ElementsAre(1, 32));
}

TEST_P(SparseOps, SumSkipsInputsWithNoRows) {
  PutRows("a", {1}, {1, 2}, 5, 2);
  *scope.Var("flat") = SelectedRows{{}, Tensor::FromVector(Floats())};
  scope.Var("unset")->Declare(VarKind::kSelectedRows);
  Run("sum", {{"X", {"flat", "a", "unset"}}}, {{"Out", {"out"}}});
  ExpectRows("out", {1}, {1, 2}, 5);
  Run("sum", {{"X", {"flat", "unset"}}}, {{"Out", {"out"}}});
  ExpectRows("out", {}, {}, 0);
  Run("sum", {{"X", {"out", "a"}}}, {{"Out", {"out"}}});
  ExpectRows("out", {1}, {1, 2}, 5);
}

TEST_P(SparseOps, SumAddsSeventyThousandCopiesOfOneRow) {
  PutMatrix("zero", {0});
  PutRows("many", Ids(70000, 0), Floats(70000, 1), 1);
  Run("sum", {{"X", {"zero", "many"}}}, {{"Out", {"out"}}});
  EXPECT_THAT(ValuesOf("out"), ElementsAre(70000));
}

TEST_P(SparseOps, SplitByRangeRebasesIds) {
  PutRows("x", {7}, {1}, 10);
  Split({{"height_sections", Ids{5, 5}}});
  ExpectRows("a", {}, {}, 5);
  ExpectRows("b", {2}, {1}, 5);

  constexpr int64_t kHalf = int64_t{1} << 32;
  PutRows("x", {kHalf + kHalf / 2, kHalf / 2}, {1, 2}, 2 * kHalf);
  Split({{"height_sections", Ids{kHalf, kHalf}}});
  ExpectRows("a", {kHalf / 2}, {2}, kHalf);
  ExpectRows("b", {kHalf / 2}, {1}, kHalf);
}

TEST_P(SparseOps, SplitByPositionKeepsIdsAndHeight) {
  PutRows("x", {9, 2, 6}, {1, 2, 3}, 10);
  Split({{"rows_sections", Ids{1, 2}}});
  ExpectRows("a", {9}, {1}, 10);
  ExpectRows("b", {2, 6}, {2, 3}, 10);
}

TEST_P(SparseOps, SplitOfNoRowsEmptiesItsOutputs) {
  PutRows("a", {1}, {1}, 5);
  scope.Var("x")->Declare(VarKind::kSelectedRows);
  Split({{"height_sections", Ids{5, 5}}});
  EXPECT_THAT(RowsOf("a"), IsEmpty());
  EXPECT_THAT(ValuesOf("b"), IsEmpty());
}

TEST_P(SparseOps, ConcatRowsGivesWhicheverKindItsOutputIs) {
  PutMatrix("w", {1, 2, 3, 4});
  *scope.Var("ids") = SelectedRows{Tensor::FromVector(Ids{3, 3, 1})};  // No value is needed.
  LookUp("concat_rows");
  EXPECT_EQ(scope.Var("out")->kind(), VarKind::kLoDTensor);
  EXPECT_THAT(ValuesOf("out"), ElementsAre(4, 4, 2));

  *scope.Var("out") = SelectedRows();
  LookUp("concat_rows");
  ExpectRows("out", {3, 3, 1}, {4, 4, 2}, 4);

  PutRows("upstream", {3, 3, 1}, {1, 2, 4}, 4);
  LookUpGradient("concat_rows", {{"is_sparse", false}});
  EXPECT_THAT(ValuesOf("out"), ElementsAre(0, 4, 0, 3));
}

}  // namespace
}  // namespace sparsefluid
