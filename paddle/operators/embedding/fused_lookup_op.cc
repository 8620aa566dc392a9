#include <numeric>

#include "paddle/operators/common/pooling.h"
#include "paddle/operators/embedding/lookup.h"
#include "paddle/table/many/together.h"

namespace sparsefluid::operators {
namespace {

void InferFusedLookup(InferContext& c) {
  const std::vector<Argument>& tables = c.Inputs("W");
  const std::vector<Argument>& lists = c.Inputs("Ids");
  const auto& counts = c.Attr<std::vector<int32_t>>("lookup_counts");
  const auto& drops = c.Attr<std::vector<int32_t>>("drops_final_one");
  for (const size_t count :
       {counts.size(), c.Attr<std::vector<int32_t>>("is_padded").size(),
        c.Attr<std::vector<int64_t>>("padding_ids").size(),
        c.Attr<std::vector<double>>("mins").size(), c.Attr<std::vector<double>>("maxs").size(),
        c.Attr<std::vector<int32_t>>("seeds").size()}) {
    Require(count == tables.size(), "each table needs its settings");
  }
  for (const size_t count :
       {std::accumulate(counts.begin(), counts.end(), size_t{0}), drops.size(),
        c.Attr<std::vector<double>>("pad_values").size(), c.Outputs("Out").size(),
        c.Outputs("Rows").size(), c.Outputs("Slots").size()}) {
    Require(count == lists.size(), "each list must have one entry for each lookup");
  }
  size_t i = 0;
  try {
    for (size_t table = 0; table < tables.size(); ++table) {
      Require(counts[table] > 0, "each table needs a lookup");
      for (const size_t end = i + counts[table]; i < end; ++i) {
        const VarMeta& ids = lists[i].meta;
        const VarMeta rows = LookupMeta(tables[table].meta, ids, drops[i] != 0);
        const bool pooled = PoolingAt(c, i, ids) != kernels::Pooling::kNone;
        if (const Argument* weights = WeightsOf(c, i)) RequireWeightsFor(*weights, lists[i]);
        c.Outputs("Out")[i].meta = pooled ? PooledMeta(rows, lists[i]) : rows;
        c.Outputs("Rows")[i].meta = rows;
        (c.Outputs("Slots")[i].meta = ids).dtype = DType::kInt64;
      }
    }
  } catch (const Error& error) {
    throw PartError(i, error);
  }
}

// One table of the op, with its lookups' ids as one list.
struct TableIds {
  const Argument* table;
  int64_t first_lookup;
  Span<const Argument> lists;
  kernels::Padding padding;
  Tensor joined = {};  // A fixed table's have kNoSlot for padding, and so are their own slots.
};

// Adds the copies that join the ids, and that check those of a fixed table.
void JoinIdsOf(const KernelContext& c, TableIds& ids, LocalList<kernels::IdCopy>& copies) {
  kernels::IdCopy copy{};
  if (StoreIn(*ids.table) == nullptr) {
    copy.blanked = ids.padding;
    copy.limit = ids.table->meta.dims[0];
    copy.sink =
        c.Watch({nullptr, ids.lists, IdCheck::kRowOf, ids.table, copy.limit, ids.first_lookup});
  }
  int64_t count = 0;
  for (const Argument& list : ids.lists) count += c.Values(list).numel();
  const bool is_ready =
      ids.lists.size == 1 && ids.lists[0].meta.dtype != DType::kInt32 && !copy.blanked.enabled;
  ids.joined =
      is_ready ? c.Ids(ids.lists[0]).Reshaped({count}) : Tensor(c.place(), DType::kInt64, {count});
  if (is_ready && copy.sink.cell == nullptr) return;
  for (const Argument& list : ids.lists) {
    const Tensor& given = c.Values(list);
    copy.from = {given.raw(), given.numel(), given.dtype() == DType::kInt32};
    copy.to = is_ready ? nullptr : ids.joined.data<int64_t>() + copy.first;
    copies.push_back(copy);
    copy.first += given.numel();
  }
}

LocalList<TableIds> JoinedIdsOfTables(const KernelContext& c) {
  LocalList<TableIds> tables;
  tables.reserve(c.Inputs("W").size());
  LocalList<kernels::IdCopy> copies;
  for (int64_t first = 0; const Argument& table : c.Inputs("W")) {
    const size_t number = tables.size();
    const int64_t end = first + c.Attr<std::vector<int32_t>>("lookup_counts")[number];
    tables.push_back(
        {&table, first, SpanOf(c.Inputs("Ids")).Slice(first, end), PaddingAt(c, number)});
    JoinIdsOf(c, tables.back(), copies);
    first = end;
  }
  if (!copies.empty()) kernels::BackendFor(c.place()).many_keys->CopyIds(SpanOf(copies));
  return tables;
}

TableSearch SearchFor(const KernelContext& c, const TableIds& ids) {
  TableSearch search{StoreIn(*ids.table), ids.joined.span<const int64_t>(), ids.padding};
  if (c.Attr<bool>("is_test") || !c.Attr<bool>("auto_grown_table")) return search;
  const size_t number = ids.table - c.Inputs("W").data();
  Insertion& insertion = search.insertion.emplace();
  insertion.initializer = {c.Attr<std::vector<double>>("mins")[number],
                           c.Attr<std::vector<double>>("maxs")[number],
                           c.Attr<std::vector<int32_t>>("seeds")[number]};
  for (const Argument& list : ids.lists) insertion.lengths.push_back(c.Values(list).numel());
  return search;
}

// Sets the outputs of one table's lookups, and lists those whose values are still to be read.
template <class T>
void AddLookupsOf(const KernelContext& c, const TableIds& ids, const PinnedRows* found,
                  LocalList<kernels::TableLookup<T>>& lookups) {
  const Tensor& slots = found != nullptr ? found->slots() : ids.joined;
  const auto positions = (found != nullptr ? found->positions() : slots).span<const int64_t>();
  const Tensor gathered = found != nullptr ? found->gathered() : Tensor();
  const auto table = (found != nullptr ? found->rows() : StoredRows(c.Values(*ids.table))).As<T>();
  for (int64_t i = ids.first_lookup, end = 0; i < ids.first_lookup + ids.lists.size; ++i) {
    const VarMeta& list = c.Inputs("Ids")[i].meta;
    const int64_t first = std::exchange(end, end + list.dims.numel());
    if (Argument& rows = c.Outputs("Rows")[i]; rows.wanted()) c.SetShapeOnly(rows);
    if (Argument& kept = c.Outputs("Slots")[i]; kept.wanted())
      c.Set(kept, slots.SliceRows(first, end));

    const kernels::Bags bags = BagsOf(list, PoolingAt(c, i, list));
    if (!bags.pooled() && gathered.defined()) {
      c.Set(c.Outputs("Out")[i], gathered.SliceRows(first, end));
      continue;
    }
    const kernels::Lookup<T> lookup{positions.Slice(first, end), bags,
                                    static_cast<T>(c.Attr<std::vector<double>>("pad_values")[i]),
                                    c.Allocate(c.Outputs("Out")[i]).data<T>(), WeightsAt<T>(c, i)};
    lookups.push_back({table, lookup, ids.table->meta.dims[1]});
  }
}

template <class T>
struct FusedLookupKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const LocalList<TableIds> tables = JoinedIdsOfTables(c);
    LocalList<kernels::TableLookup<T>> lookups;
    LocalList<int64_t> searched;  // The table of each search.
    LocalList<TableSearch> searches;
    for (const TableIds& ids : tables) {
      if (StoreIn(*ids.table) == nullptr) {
        AddLookupsOf(c, ids, nullptr, lookups);
      } else {
        searched.push_back(&ids - tables.data());
        searches.push_back(SearchFor(c, ids));
      }
    }
    const auto read = [&](Span<const SearchResult> results) {
      for (const auto& [number, found] : results) {
        CheckKeys(c, tables[searched[number]], *found);
        AddLookupsOf(c, tables[searched[number]], &*found, lookups);
      }
      if (!lookups.empty()) c.kernels<T>().many->LookUp(SpanOf(lookups));
      lookups.clear();
    };
    try {
      searches.empty() ? read({}) : FindTogether(c.place(), SpanOf(searches), read);
    } catch (const TableError& error) {
      throw PartError(tables[searched[error.entry]].first_lookup, error);
    }
  }

  static void CheckKeys(const KernelContext& c, const TableIds& ids, const PinnedRows& found) {
    if (c.Attr<bool>("is_test") || c.Attr<bool>("auto_grown_table") || !found.may_lack_keys())
      return;
    c.row_kernels().CheckRange(
        ids.joined.span<const int64_t>(), ids.padding, found.slots().data<int64_t>(), INT64_MAX,
        c.Watch({nullptr, ids.lists, IdCheck::kKeyOf, ids.table, INT64_MAX, ids.first_lookup}));
  }
};

void Register(OpRegistry& ops, const char* type, bool changes_table) {
  OpSchema& schema =
      ops.Add(type, "Many lookups in many tables, each perhaps pooled, in one call.")
          .Input("W", "Fixed or growing tables.",
                 {.form = Form::kDenseOrTable, .rank = 2, .list = true, .changed = changes_table})
          .Input("Ids", "Each lookup's ids, table by table.",
                 {.elements = Elements::kIds, .list = true})
          .Output("Out", "Each lookup's rows, or its pooled bags.", {.list = true})
          .Output("Rows", "The shape of each lookup's rows, with no values.",
                  {.list = true, .optional = true})
          .Output("Slots", "Where in its table each id was found.",
                  {.list = true, .optional = true})
          .Attr("auto_grown_table", true, "If false, an absent key is an error.")
          .Attr("is_test", false, "If true, an absent key reads as zeros and W does not change.")
          .Attr("lookup_counts", std::vector<int32_t>(), "How many lookups each table has.")
          .Attr("is_padded", std::vector<int32_t>(), "Whether each table's have a padding id.")
          .Attr("padding_ids", std::vector<int64_t>(), "That id, where they have one.")
          .Attr("mins", std::vector<double>(), "For each table, the lowest value drawn.")
          .Attr("maxs", std::vector<double>(), "For each table, the end of the values drawn.")
          .Attr("seeds", std::vector<int32_t>(), "For each table, the seed of its new rows.")
          .Attr("drops_final_one", std::vector<int32_t>(), "Of each lookup's ids.")
          .Attr("pad_values", std::vector<double>(), "What each lookup's empty bags give.")
          .Family(OpFamily::kFusedLookup)
          .Infer(InferFusedLookup)
          .Internal()
          .FloatKernels<FusedLookupKernel>();
  AddPooling(schema);
}

}  // namespace

void RegisterFusedLookup(OpRegistry& ops) {
  Register(ops, "fused_lookup_table", /*changes_table=*/false);
  Register(ops, "fused_lookup_sparse_table", /*changes_table=*/true);
}

}  // namespace sparsefluid::operators
