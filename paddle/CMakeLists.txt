# The library is a core that knows nothing of the CUDA toolkit, plus one of three GPU back ends:
# the real one, one that only says it is missing, or the tests' emulation.

add_cpu_kernels(cpu_kernels
  kernels/cpu_backend.cc kernels/dense_kernels.cc kernels/key_index.cc kernels/matrix_product.cc
  kernels/merge_kernels.cc kernels/pool_kernels.cc kernels/row_kernels.cc kernels/sorted_rows.cc
  kernels/table_kernels.cc)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  base/*.cc platform/*.cc framework/*.cc io/*.cc distributed/*.cc operators/*.cc passes/*.cc
  executor/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/(no_gpu|gpu_[a-z_]+|mpi_communicator)\\.cc$")
add_library(core STATIC ${core_sources} kernels/backend.cc ${cpu_kernels})
target_include_directories(core PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(core PRIVATE program_proto Eigen3::Eigen glog::glog gflags Threads::Threads
                                   ${CMAKE_DL_LIBS})
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT SPARSEFLUID_SANITIZE)
  target_compile_options(core PRIVATE -O2)  # It builds sooner, and the time goes in the kernels.
endif()

function(add_sparsefluid_library target)
  add_library(${target} SHARED ${ARGN})
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME sparsefluid LINK_DEPENDS ${exports}
                                             LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,core>)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},-Bsymbolic-functions)
  if(NOT SPARSEFLUID_SANITIZE)  # Clang leaves a sanitizer's runtime to the program.
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

file(GLOB cuda_kernels CONFIGURE_DEPENDS kernels/*.cu)
set(cuda_kernels ${cuda_kernels} PARENT_SCOPE)
if(with_cuda)
  add_sparsefluid_library(sparsefluid ${cuda_kernels}
    platform/gpu_blas.cc platform/gpu_growing_memory.cc platform/gpu_runtime.cc)
  target_compile_definitions(sparsefluid PRIVATE SPARSEFLUID_BACKEND=cuda
    SPARSEFLUID_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  target_link_libraries(sparsefluid PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
else()
  add_sparsefluid_library(sparsefluid platform/no_gpu.cc kernels/no_cuda_backend.cc)
endif()

set(version SPARSEFLUID_VERSION="${PROJECT_VERSION}")
set_source_files_properties(framework/op_library.cc PROPERTIES COMPILE_DEFINITIONS ${version})
target_compile_definitions(sparsefluid INTERFACE ${version})
target_compile_features(sparsefluid INTERFACE cxx_std_20)

if(MPI_CXX_FOUND)
  add_library(sparsefluid_mpi MODULE distributed/mpi_communicator.cc)
  target_link_libraries(sparsefluid_mpi PRIVATE sparsefluid MPI::MPI_CXX)
  set_target_properties(sparsefluid_mpi PROPERTIES INSTALL_RPATH $ORIGIN
                                                   INSTALL_RPATH_USE_LINK_PATH ON)
endif()

if(SPARSEFLUID_PYTHON)
  add_subdirectory(pybind)
endif()
