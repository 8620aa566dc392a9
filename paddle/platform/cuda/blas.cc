// cuBLAS is loaded on first use, so that the library imports where the toolkit is absent.
#include <cublas_v2.h>
#include <dlfcn.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/stream.h"

namespace sparsefluid::gpu {
namespace {

// Where pip puts NVIDIA's packages, beside this one.
std::filesystem::path FolderOfPipsCublas() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&FolderOfPipsCublas), &self);
  const std::string package = CUBLAS_VER_MAJOR >= 13 ? Str("cu", CUBLAS_VER_MAJOR) : "cublas";
  return std::filesystem::path(self.dli_fname).parent_path() / "../nvidia" / package / "lib";
}

void* OpenCublas() {
  const std::string name = Str("libcublas.so.", CUBLAS_VER_MAJOR);
  for (const std::filesystem::path& folder :
       {{}, FolderOfPipsCublas(), std::filesystem::path(SPARSEFLUID_CUDA_LIBRARY_DIR)}) {
    if (void* const library = dlopen((folder / name).c_str(), RTLD_NOW)) return library;
  }
  Fail("a matrix product on CUDA needs ", name, ", since sparsefluid was built with CUDA ",
       CUBLAS_VER_MAJOR,
       ". The cuBLAS of a PyTorch for another CUDA does not serve. Install one for CUDA ",
       CUBLAS_VER_MAJOR, " with pip, or add its folder to LD_LIBRARY_PATH");
}

template <class Function>
Function* Load(const char* name) {
  static void* const library = OpenCublas();
  void* function = dlsym(library, name);
  Require(function != nullptr, "this cuBLAS has no ", name, "; version 12 or later is needed");
  return reinterpret_cast<Function*>(function);
}

void CheckBlas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail("cuBLAS failed: ", Load<decltype(cublasGetStatusString)>("cublasGetStatusString")(status));
}

cublasHandle_t Handle() {
  static std::mutex mutex;
  static auto& by_stream = *new std::map<std::pair<int, Stream>, cublasHandle_t>;
  const std::lock_guard lock(mutex);
  cublasHandle_t& handle = by_stream[{CurrentDevice(), CurrentStream()}];
  if (handle == nullptr) {
    CheckBlas(Load<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle));
    CheckBlas(Load<decltype(cublasSetStream_v2)>("cublasSetStream_v2")(handle, CurrentStream()));
  }
  return handle;
}

auto* LoadGemm(float /*type*/) {
  return Load<decltype(cublasSgemmStridedBatched_64)>("cublasSgemmStridedBatched_64");
}
auto* LoadGemm(double /*type*/) {
  return Load<decltype(cublasDgemmStridedBatched_64)>("cublasDgemmStridedBatched_64");
}

template <class T>
cublasOperation_t OperationOn(const Factor<T>& factor) {
  return factor.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

// cuBLAS is column-major, where these same bytes read as out' = y' * x'.
template <class T>
void Multiply(const Products<T>& p) {
  const Factor<T>& x = p.x;
  const Factor<T>& y = p.y;
  const T zero = 0;
  const int64_t out_stride = p.rows() * p.columns();
  if (std::is_same_v<T, double> || p.precision == Precision::kFloat32) {
    static auto* const gemm = LoadGemm(T{});
    return CheckBlas(gemm(Handle(), OperationOn(y), OperationOn(x), p.columns(), p.rows(),
                          p.depth(), &p.scale, y.matrix.data, y.matrix.width, y.batch_stride(),
                          x.matrix.data, x.matrix.width, x.batch_stride(), &zero, p.out,
                          p.columns(), out_stride, p.count));
  }
  static auto* const gemm =
      Load<decltype(cublasGemmStridedBatchedEx_64)>("cublasGemmStridedBatchedEx_64");
  const bool is_tf32 = p.precision == Precision::kTf32;
  CheckBlas(gemm(
      Handle(), OperationOn(y), OperationOn(x), p.columns(), p.rows(), p.depth(), &p.scale,
      y.matrix.data, CUDA_R_32F, y.matrix.width, y.batch_stride(), x.matrix.data, CUDA_R_32F,
      x.matrix.width, x.batch_stride(), &zero, p.out, CUDA_R_32F, p.columns(), out_stride, p.count,
      is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_GEMM_DEFAULT));
}

template void Multiply(const Products<float>&);
template void Multiply(const Products<double>&);

}  // namespace sparsefluid::gpu
