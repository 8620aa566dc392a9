#include "paddle/table/many/together.h"

#include <algorithm>
#include <utility>

#include "paddle/platform/memory/queued_copies.h"
#include "paddle/platform/tasks.h"
#include "paddle/table/contents.h"
#include "paddle/table/many/deferral.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

constexpr int64_t kBytesForEachKey = 64;  // A search or a mark touches one cache line.

// One entry of a call's list.
struct Member {
  int64_t entry;
  Store* store;
  TableContents* contents;  // Null unless the store is a Table.
  int64_t keys;
  PinnedRows::Lock lock = {};
  int64_t wave = 0;  // How many earlier entries name the same store.
};

Member MemberFor(int64_t entry, Store* store, int64_t keys) {
  const auto* const table = dynamic_cast<const Table*>(store);
  return {entry, store, table != nullptr ? &table->contents() : nullptr, keys};
}

// Calls `serve` with members whose stores differ, in order of address, until all have been served.
void InWaves(LocalList<Member> members, FunctionRef<void(Span<Member>)> serve) {
  std::ranges::sort(members, {}, [](const Member& it) { return std::pair(it.store, it.entry); });
  for (size_t i = 1; i < members.size(); ++i) {
    if (members[i].store == members[i - 1].store) members[i].wave = members[i - 1].wave + 1;
  }
  if (std::ranges::any_of(members, &Member::wave))
    std::ranges::stable_sort(members, {}, &Member::wave);
  for (int64_t begin = 0, end = 0; begin < std::ssize(members); begin = end) {
    while (end < std::ssize(members) && members[end].wave == members[begin].wave) ++end;
    serve(SpanOf(members).Slice(begin, end));
  }
}

void Blaming(Member& member, FunctionRef<void(Member&)> serve) try {
  serve(member);
} catch (const Error& error) {
  throw TableError(member.entry, error);
}

// Such a table asks nothing of a GPU that the host must wait for, or that an undo would need.
bool CanShareLaunches(const Member& member) {
  if (member.contents == nullptr || member.keys == 0) return false;
  const TableSpec& spec = member.contents->spec();
  return !spec.tiering.is_limited() && !spec.policy.counts() && !spec.policy.keeps_times() &&
         !member.contents->setters.has_spare_rows();
}

// Records in each table's undo log where its keys end, with one launch for all the copies.
void RecordRuns(Place place, const std::vector<TableContents*>& tables) {
  const Tensor ranges = IndexLists(place).New(2 * std::ssize(tables));
  std::vector<kernels::IdCopy> copies;
  for (const TableContents* const table : tables) {
    copies.push_back(
        {{table->storage.columns().added(), 2}, ranges.data<int64_t>() + 2 * copies.size()});
  }
  kernels::BackendFor(place).many_keys->CopyIds(SpanOf(copies));
  for (int64_t first = 0; TableContents* const table : tables) {
    table->RecordRun(ranges.SliceRows(first, first + 2));
    first += 2;
  }
}

void ServeOnGpu(Place place, Span<Member> members, FunctionRef<void(Member&)> serve) {
  kernels::TableWork work;
  std::vector<KeyedColumns*> searched;  // For each of the work's searches.
  for (Member& member : members) {
    if (members.size == 1 || !CanShareLaunches(member)) {
      Blaming(member, serve);
      continue;
    }
    const Deferral deferral(work);
    Blaming(member, serve);
    searched.resize(work.searches.size(), &member.contents->storage.columns());
  }
  const Scratch<kernels::SlotRange> added(place, std::ssize(searched));
  kernels::BackendFor(place).table_work->Run(work, added.data());
  if (std::ranges::none_of(work.searches, &kernels::TableWork::Search::latest)) return;
  const auto [copy, arrival] =
      QueueDownload(added.data(), std::ssize(searched) * sizeof *added.data());
  for (size_t i = 0; i < searched.size(); ++i) {
    if (work.searches[i].latest == nullptr) continue;
    searched[i]->ExpectAdded({copy, copy.get() + i * sizeof *added.data()}, arrival);
  }
}

// Calls `serve` for each member, which holds its lock. They end up in the order of their entries.
void Serve(Place place, Span<Member> members, FunctionRef<void(Member&)> serve) {
  std::ranges::sort(members, {}, &Member::entry);
  if (!place.is_cpu()) return ServeOnGpu(place, members, serve);
  LocalList<int64_t> tables, bytes;
  for (Member& member : members) {
    if (member.contents == nullptr) {
      Blaming(member, serve);  // Any lock of its own must be taken on this thread.
    } else {
      tables.push_back(&member - members.data);
      bytes.push_back(member.keys * kBytesForEachKey);
    }
  }
  ForEachTask(SpanOf(bytes), TaskMemory::kLasting,
              [&](int64_t i) { Blaming(members[tables[i]], serve); });
}

PinnedRows Found(const TableSearch& search, Member& member) {
  const auto& [store, keys, padding, insertion, wanted] = search;
  TableContents* const contents = member.contents;
  if (contents == nullptr) {
    return insertion ? store->FindOrInsert(keys, padding, *insertion)
                     : store->Find(keys, padding, wanted);
  }
  FoundKeys found = insertion ? contents->FindOrInsert(keys, padding, *insertion)
                              : contents->Find(keys, padding, wanted);
  return {std::move(member.lock), std::move(found)};
}

// Completes the update's target, and marks its slots as used and changed. In a tiered table its ids
// become positions, which are in the tensor that is returned.
template <class T>
Tensor Aim(TableUpdate<T>& update, TableContents& contents) {
  Store::Slots slots;
  for (const kernels::SparseRows<T>& part : update.rows.gradient) slots.push_back(part.ids);
  const auto fetched = contents.FetchForUpdate(slots, update.states);
  RowStorage& storage = contents.storage;
  kernels::UpdateTarget<T>& target = update.rows.target;
  const RawRows rows = storage[RowStorage::kRows];
  target.decay.weights = target.weights = AsTyped<T>(rows).data;
  target.rows = rows.rows;
  target.width = contents.spec().width;
  target.halves = storage.HalfWeightsAt(contents.counters.steps());
  for (T** next = target.states; const std::string& name : update.states) {
    storage.AddState(name, update.initial_state);
    *next++ = AsTyped<T>(storage[RowStorage::ColumnOfState(name)]).data;
  }
  contents.RecordUpdates(fetched ? std::vector{Items(fetched->first)} : slots);
  if (!fetched) return {};
  for (const int64_t* next = Items(fetched->second).data;
       kernels::SparseRows<T> & part : update.rows.gradient) {
    part.ids.data = std::exchange(next, next + part.ids.size);
  }
  return fetched->second;
}

}  // namespace

void FindTogether(Place place, Span<const TableSearch> searches,
                  FunctionRef<void(Span<const SearchResult>)> use) {
  if (searches.size == 1) {
    Member alone{0, searches[0].table, nullptr, searches[0].keys.size};  // Its store locks itself.
    SearchResult result{0};
    Blaming(alone, [&](Member& member) { result.found.emplace(Found(searches[0], member)); });
    return use(JustOne(result));
  }
  LocalList<Member> all;
  all.reserve(searches.size);
  for (const TableSearch& search : searches) {
    all.push_back(MemberFor(std::ssize(all), search.table, search.keys.size));
  }
  InWaves(std::move(all), [&](Span<Member> members) {
    std::vector<TableContents*> growing;
    for (Member& member : members) {
      if (member.contents == nullptr) continue;
      const TableSearch& search = searches[member.entry];
      member.lock = search.insertion
                        ? PinnedRows::Lock(std::unique_lock(member.contents->row_mutex))
                        : member.contents->LockToFind(search.wanted);
      if (search.insertion && !place.is_cpu()) growing.push_back(member.contents);
    }
    if (growing.size() > 1) RecordRuns(place, growing);
    LocalList<SearchResult> results(members.size);
    Serve(place, members, [&](Member& member) {
      results[&member - members.data] = {member.entry, Found(searches[member.entry], member)};
    });
    use(SpanOf(results));
  });
}

template <class T>
void UpdateTogether(Place place, Span<TableUpdate<T>> updates) {
  LocalList<Member> all;
  std::vector<kernels::RowUpdate<T>> ready;
  for (int64_t i = 0; i < updates.size; ++i) {
    if (updates[i].table == nullptr) {
      ready.push_back(std::move(updates[i].rows));
      continue;
    }
    all.push_back(MemberFor(i, updates[i].table, CountRows<T>(SpanOf(updates[i].rows.gradient))));
    if (all.back().contents == nullptr) FailAsReadOnly();
  }
  const auto apply = [&] {
    kernels::BackendFor(place).of<T>().many->UpdateRows(SpanOf(ready));
    ready.clear();
  };
  InWaves(std::move(all), [&](Span<Member> members) {
    for (Member& member : members) member.lock = std::unique_lock(member.contents->row_mutex);
    std::vector<Tensor> positions(members.size);
    Serve(place, members, [&](Member& member) {
      positions[&member - members.data] = Aim(updates[member.entry], *member.contents);
    });
    for (const Member& member : members) ready.push_back(std::move(updates[member.entry].rows));
    apply();
    for (Member& member : members) member.lock = {};
  });
  if (!ready.empty()) apply();
}

template void UpdateTogether(Place, Span<TableUpdate<float>>);
template void UpdateTogether(Place, Span<TableUpdate<double>>);

}  // namespace sparsefluid
