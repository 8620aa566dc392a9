// The CPU's matrix product, in a file of its own because Eigen is slow to compile.
#pragma once

#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::kernels::cpu {

template <class T>
void TiledProduct(Factor<T> x, Factor<T> y, const Epilogue<T>& then, Matrix<T> out);

}  // namespace sparsefluid::kernels::cpu
