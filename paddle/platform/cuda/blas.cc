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

void Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail("cuBLAS failed: ", Load<decltype(cublasGetStatusString)>("cublasGetStatusString")(status));
}

cublasHandle_t Handle() {
  static std::mutex mutex;
  static auto& by_stream = *new std::map<std::pair<int, Stream>, cublasHandle_t>;
  const std::lock_guard lock(mutex);
  cublasHandle_t& handle = by_stream[{CurrentDevice(), CurrentStream()}];
  if (handle == nullptr) {
    Check(Load<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle));
    Check(Load<decltype(cublasSetStream_v2)>("cublasSetStream_v2")(handle, CurrentStream()));
  }
  return handle;
}

auto* LoadGemm(float /*type*/) { return Load<decltype(cublasSgemm_v2_64)>("cublasSgemm_v2_64"); }
auto* LoadGemm(double /*type*/) { return Load<decltype(cublasDgemm_v2_64)>("cublasDgemm_v2_64"); }

}  // namespace

template <class T>
void MatrixProduct(Matrix<const T> x, bool transpose_x, Matrix<const T> y, bool transpose_y,
                   Matrix<T> out) {
  static auto* const gemm = LoadGemm(T{});
  const T one = 1;
  const T zero = 0;
  // cuBLAS is column-major, where these same bytes read as out' = y' * x'.
  Check(gemm(Handle(), transpose_y ? CUBLAS_OP_T : CUBLAS_OP_N,
             transpose_x ? CUBLAS_OP_T : CUBLAS_OP_N, out.width, out.rows,
             transpose_x ? x.rows : x.width, &one, y.data, y.width, x.data, x.width, &zero,
             out.data, out.width));
}

template void MatrixProduct(Matrix<const float>, bool, Matrix<const float>, bool, Matrix<float>);
template void MatrixProduct(Matrix<const double>, bool, Matrix<const double>, bool, Matrix<double>);

}  // namespace sparsefluid::gpu
