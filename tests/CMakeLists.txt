# A second libsparsefluid.so, in emulated_cuda/, whose .cu files are compiled for the host. With
# that folder on LD_LIBRARY_PATH, the same test programs find a CUDAPlace. It is never installed.
list(FILTER cuda_kernels EXCLUDE REGEX "sort_scan\\.cu$")
set_source_files_properties(${cuda_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -fno-strict-aliasing)
add_sparsefluid_library(sparsefluid_emulated ${cuda_kernels}
  emulated_cuda/algorithms.cc emulated_cuda/device_memory.cc emulated_cuda/runtime.cc)
set_target_properties(sparsefluid_emulated PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated_cuda)
