# Sets with_cuda, and turns the language on if the toolkit is there.
set(with_cuda OFF)
if(SPARSEFLUID_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()

if(SPARSEFLUID_CUDA AND CMAKE_CUDA_COMPILER)
  set(with_cuda ON)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for an H100, and PTX that the driver compiles for anything since Turing.
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90-real)
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  # Debian 12's CMake does not know that nvcc has this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit 12.5 REQUIRED)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr;--fmad=false>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=cross-execution-space-call>")
endif()
message(STATUS "sparsefluid CUDA kernels: ${with_cuda}")
