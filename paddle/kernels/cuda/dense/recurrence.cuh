// A recurrent layer in one launch. Sequences share nothing, so a block takes one through all of its
// time steps, and reads the weights from the cache at each.
#pragma once

#include <cmath>
#include <vector>

#include "paddle/kernels/cuda/blocks.cuh"
#include "paddle/kernels/math/recurrent/recurrences.h"

namespace sparsefluid::kernels::cuda {

template <class T, class Layer>
struct SequenceBlocks {
  static constexpr int kLongestRow = 1024;
  static constexpr int kInFlight = 16;

  struct Shared {
    T row[kLongestRow];
    T partial_sums[kBlockThreads];
  };
  struct Own {};

  Layer layer;  // No weights are transposed.
  Timeline timeline;

  // What the layer's steps call, for one sequence.
  template <class Block>
  struct Worker {
    Block& block;
    int64_t sequence, width;

    template <class Task>
    SPARSEFLUID_DEVICE void ForEachCell(const Task& task) const {
      block.Phase([&](int thread, Own& /*own*/) {
        if (thread < width) task(sequence, thread, thread + 1);
      });
    }

    // With fewer columns than threads, several threads share a column's terms.
    SPARSEFLUID_DEVICE void Multiply(const T* rows, const Factor<T>& weights, T* out) const {
      const auto depth = static_cast<int>(weights.matrix.rows);
      const auto columns = static_cast<int>(weights.matrix.width);
      const int parts = std::max(std::min(kBlockThreads / columns, depth / kInFlight), 1);
      T* const results = out + sequence * columns;
      Shared& shared = block.shared;
      block.Phase([&](int thread, Own& /*own*/) {
        for (int k = thread; k < depth; k += kBlockThreads)
          shared.row[k] = rows[sequence * depth + k];
      });
      block.Phase([&](int thread, Own& /*own*/) {
        for (int at = thread; at < parts * columns; at += kBlockThreads) {
          const int part = at / columns;
          const T sum = Dot(shared.row, weights.matrix.data + at % columns, columns,
                            part * depth / parts, (part + 1) * depth / parts);
          (parts > 1 ? shared.partial_sums : results)[at] = sum;
        }
      });
      if (parts == 1) return;
      block.Phase([&](int thread, Own& /*own*/) {
        if (thread >= columns) return;
        T sum = 0;
        for (int part = 0; part < parts; ++part)
          sum += shared.partial_sums[part * columns + thread];
        results[thread] = sum;
      });
    }
  };

  template <class Block>
  SPARSEFLUID_DEVICE void operator()(int64_t sequence, Block& block) const {
    const Worker<Block> worker{block, sequence, layer.cell.width};
    for (int64_t turn = 0; turn < timeline.steps; ++turn) {
      const TimeStep step = timeline.At(Layer::kGoesBack ? timeline.steps - 1 - turn : turn);
      if (sequence < step.count) {
        layer.Step(step, worker);
      } else if (!Layer::kGoesBack) {
        return;
      }
    }
  }

 private:
  SPARSEFLUID_DEVICE static T Dot(const T* row, const T* column, int stride, int begin, int end) {
    T sum = 0;
    int k = begin;
    for (; k + kInFlight <= end; k += kInFlight) {
      T weights[kInFlight];
      Repeat<kInFlight>([&](int i) { weights[i] = column[(k + i) * stride]; });
      Repeat<kInFlight>([&](int i) { sum = std::fma(row[k + i], weights[i], sum); });
    }
    for (; k < end; ++k) sum = std::fma(row[k], column[k * stride], sum);
    return sum;
  }
};

// A block reads all the weights for each of its rows, where cuBLAS reads them once for many. So
// this returns false, and does nothing, unless they fit a processor's own cache, and all that an
// average step reads takes less time than the two launches that each of its products would need.
template <class T, class Layer>
bool TryInOneLaunch(Layer layer, const Timeline& timeline) {
  constexpr int64_t kMostWeightBytes = 256 << 10;  // So the width is at most 256, as a block needs.
  constexpr int64_t kLeastCost = 128 << 10;        // A block's waits, as bytes.
  constexpr int64_t kCostOfLaunches = 32 << 20;    // About 6 microseconds of the shared cache.
  int64_t bytes = 0;
  for (const Factor<T>& weights : layer.weights)
    bytes += weights.matrix.flat().size * int64_t{sizeof(T)};
  const int64_t cost = timeline.rows / timeline.steps * std::max(bytes, kLeastCost);
  if (bytes > kMostWeightBytes || cost > std::ssize(layer.weights) * kCostOfLaunches) return false;

  // Neighbouring threads must read neighbouring weights.
  std::vector<Scratch<T>> copies;
  for (Factor<T>& weights : layer.weights) {
    if (!weights.transposed) continue;
    const Matrix<const T> from = weights.matrix;
    T* const to = copies.emplace_back(DeviceScratch<T>(from.flat().size)).data();
    Launch(from.flat().size,
           [=] SPARSEFLUID_DEVICE(int64_t i) { to[i] = from.row(i % from.rows)[i / from.rows]; });
    weights = {{to, from.width, from.rows}};
  }
  LaunchBlocks(timeline.sequences, SequenceBlocks<T, Layer>{layer, timeline});
  return true;
}

}  // namespace sparsefluid::kernels::cuda
