#include "paddle/kernels/cpu/matrix_product.h"

#include <Eigen/Core>

#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Equal tiles of at most this side: each packs its own factors, so smaller ones waste time.
int64_t TileSide(int64_t size) {
  constexpr int64_t kLongestSide = 256;
  return RoundUp(CeilDiv(size, CeilDiv(size, kLongestSide)), 16);
}

template <class T>
void Finish(const Epilogue<T>& then, T* row, int64_t begin, int64_t end) {
  for (int64_t j = begin; then.bias != nullptr && j < end; ++j) row[j] += then.bias[j];
  if (!then.activation) return;
  std::visit([&](auto f) { std::transform(row + begin, row + end, row + begin, f); },
             *then.activation);
}

// The tiles depend on the shapes alone, so the result does not depend on the threads.
template <class T, class X, class Y>
void MultiplyTiles(const X& x, const Y& y, const Epilogue<T>& then, Matrix<T> out) {
  Eigen::Map<RowMajor<T>> product(out.data, out.rows, out.width);
  const int64_t height = TileSide(out.rows);
  const int64_t width = TileSide(out.width);
  const int64_t across = CeilDiv(out.width, width);
  ParallelFor(CeilDiv(out.rows, height) * across, 1, [&](int64_t tile, int64_t /*end*/) {
    const int64_t top = tile / across * height;
    const int64_t left = tile % across * width;
    const int64_t rows = std::min(height, out.rows - top);
    const int64_t columns = std::min(width, out.width - left);
    product.block(top, left, rows, columns).noalias() =
        x.middleRows(top, rows) * y.middleCols(left, columns);
    for (int64_t i = top; i < top + rows; ++i) Finish(then, out.row(i), left, left + columns);
  });
}

template <class T, class Use>
void WithMatrix(Factor<T> factor, Use use) {
  const Eigen::Map<const RowMajor<T>> stored(factor.matrix.data, factor.matrix.rows,
                                             factor.matrix.width);
  if (factor.transposed) {
    use(stored.transpose());
  } else {
    use(stored);
  }
}

}  // namespace

template <class T>
void TiledProduct(Factor<T> x, Factor<T> y, const Epilogue<T>& then, Matrix<T> out) {
  WithMatrix(x, [&](const auto& left) {
    WithMatrix(y, [&](const auto& right) { MultiplyTiles(left, right, then, out); });
  });
}

template void TiledProduct(Factor<float>, Factor<float>, const Epilogue<float>&, Matrix<float>);
template void TiledProduct(Factor<double>, Factor<double>, const Epilogue<double>&, Matrix<double>);

}  // namespace sparsefluid::kernels::cpu
