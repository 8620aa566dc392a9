// The growing table beside two hash maps. Benchmarks are named workload/width/ids/contender, and
// each reports a checksum of its answer, which must agree among the contenders.
#include <absl/container/flat_hash_map.h>
#include <benchmark/benchmark.h>

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cmath>
#include <numeric>

#include "paddle/executor/executor.h"
#include "paddle/platform/parallel.h"
#include "paddle/table/contents.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

constexpr int64_t kKeys = 1 << 22;
constexpr int64_t kBatch = 1 << 18;
constexpr int64_t kSearchBatches = 8;
constexpr Uniform kInitializer{-1, 1, 0};

using Keys = std::vector<int64_t>;
enum class Draw { kEachOnce, kUniform, kSkewed };

// As cells.py draws them, spread over all 64 bits.
std::vector<Keys> Batches(Draw draw, int64_t count) {
  std::vector<Keys> batches(count, Keys(kBatch));
  for (int64_t i = 0; i < count * kBatch; ++i) {
    const double u = static_cast<double>(Mix(i + 1) >> 11) * 0x1p-53;
    const double skewed = std::pow((std::pow(kKeys, -0.05) - 1) * u + 1, -20) - 1;
    const auto rank = draw == Draw::kEachOnce
                          ? i
                          : static_cast<int64_t>(draw == Draw::kSkewed ? skewed : u * kKeys);
    batches[i / kBatch][i % kBatch] = static_cast<int64_t>(Mix(rank * 2654435761 % kKeys));
  }
  return batches;
}

class OurTable {
 public:
  explicit OurTable(int64_t width) : executor_(CPUPlace()) {
    *scope_.Var("w") =
        std::make_shared<Table>(CPUPlace(), TableSpec{DType::kFloat32, width, kInitializer});
    program_.AddVar({"w", VarKind::kSelectedRows, DType::kFloat32, {0, width}, 0, true});
    program_.AddVar({.name = "keys", .dtype = DType::kInt64, .dims = {kUnknown}});
    program_.AppendOp(
        {"lookup_sparse_table", {{"W", {"w"}}, {"Ids", {"keys"}}}, {{"Out", {"rows"}}}});
  }

  Tensor LookUp(const Keys& keys) {
    const LoDTensor feed =
        Tensor::Borrow(nullptr, keys.data(), CPUPlace(), DType::kInt64, {kBatch});
    return *executor_.Run(program_, scope_, {{"keys", feed}}, {"rows"})[0].tensor();
  }
  void Find(const Keys& keys, Keys& slots) const {
    scope_.Var("w")->table()->contents().storage.columns().index().Find(SpanOf(keys), {},
                                                                        slots.data());
  }

 private:
  Scope scope_;
  Program program_;
  Executor executor_;
};

// A map with a row array. It gets our threads, huge pages and initializer, and rows that grow
// without a copy; only insertion, which neither map can share among threads, is serial.
template <class Map>
class MapTable {
 public:
  explicit MapTable(int64_t width) : width_(width) { rows_->Reserve(kKeys * width * 4); }

  Tensor LookUp(const Keys& keys) {
    Keys slots(kBatch);
    Keys added;
    const int64_t old_size = std::ssize(map_);
    for (int64_t i = 0; i < kBatch; ++i) {
      Prefetch(keys, i);
      const auto [entry, is_new] = map_.try_emplace(keys[i], map_.size());
      slots[i] = entry->second;
      if (is_new) added.push_back(keys[i]);
    }
    const Matrix<float> rows{rows_->as<float>(), kKeys, width_};
    ParallelFor(std::ssize(added), kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const RandomStream stream(kInitializer.seed, added[i]);
        for (int64_t j = 0; j < rows.width; ++j)
          rows.row(old_size + i)[j] = kInitializer.Draw<float>(stream, j);
      }
    });
    Tensor out(CPUPlace(), DType::kFloat32, {kBatch, width_});
    ParallelFor(kBatch, kPiece, [&, to = out.matrix<float>()](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) std::copy_n(rows.row(slots[i]), rows.width, to.row(i));
    });
    return out;
  }

  void Find(const Keys& keys, Keys& slots) const {
    ParallelFor(kBatch, kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Prefetch(keys, i);
        slots[i] = map_.find(keys[i])->second;
      }
    });
  }

 private:
  static constexpr int64_t kPiece = 4096;

  void Prefetch(const Keys& keys, int64_t i) const {
    if constexpr (requires { map_.prefetch(keys[0]); })
      map_.prefetch(keys[std::min(i + 16, kBatch - 1)]);
  }

  int64_t width_;
  Map map_;
  std::unique_ptr<GrowingMemory> rows_ = GrowingMemory::On(CPUPlace());
};

template <class Contender>
void TimeSearch(benchmark::State& state, Draw draw) {
  static const auto* const table = [] {
    auto* filled = new Contender(1);
    for (const Keys& batch : Batches(Draw::kEachOnce, kKeys / kBatch)) filled->LookUp(batch);
    return filled;
  }();
  const std::vector<Keys> batches = Batches(draw, kSearchBatches);
  Keys slots(kBatch);
  for (size_t i = 0; state.KeepRunning(); ++i) table->Find(batches[i % batches.size()], slots);
  state.counters["checksum"] = std::accumulate(slots.begin(), slots.end(), 0.0);
}

template <class Contender>
void TimeInsert(benchmark::State& state, Draw draw, int64_t width) {
  const std::vector<Keys> batches = Batches(draw, kKeys / kBatch);
  std::unique_ptr<Contender> table;
  Tensor rows;
  while (state.KeepRunning()) {
    table = std::make_unique<Contender>(width);
    for (const Keys& batch : batches) rows = table->LookUp(batch);
  }
  const Span<const float> last = rows.span<const float>();
  state.counters["checksum"] = std::accumulate(last.begin(), last.end(), 0.0);
}

template <class Contender>
void Register(const char* contender) {
  for (const bool skewed : {false, true}) {
    const std::string rest = Str(skewed ? "/skewed/" : "/uniform/", contender);
    benchmark::RegisterBenchmark(Str("key search/0", rest).c_str(), TimeSearch<Contender>,
                                 skewed ? Draw::kSkewed : Draw::kUniform)
        ->Iterations(8 * kSearchBatches);
    for (const int64_t width : {16, 64, 128}) {
      benchmark::RegisterBenchmark(Str("insert/", width, rest).c_str(), TimeInsert<Contender>,
                                   skewed ? Draw::kSkewed : Draw::kEachOnce, width)
          ->Iterations(1);
    }
  }
}

}  // namespace
}  // namespace sparsefluid

int main(int argc, char** argv) {
  using namespace sparsefluid;
  Register<OurTable>("ours");
  Register<MapTable<absl::flat_hash_map<int64_t, int64_t>>>("absl");
  Register<MapTable<boost::unordered_flat_map<int64_t, int64_t>>>("boost");
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
