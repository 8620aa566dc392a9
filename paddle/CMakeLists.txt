# The library is a core that knows nothing of the CUDA toolkit, plus one of three GPU back ends:
# the real one, one that only says it is missing, or the tests' emulation.

# Sets RESULT to the sources in those folders, and not in the folders below them.
function(sources_in result)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE host)
  list(TRANSFORM ARGN APPEND /*.cu OUTPUT_VARIABLE device)
  file(GLOB sources CONFIGURE_DEPENDS ${host} ${device})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Appends the sources in those folders to the list LIST, to be compiled as the one unit GROUP.
macro(append_group list group)
  sources_in(grouped ${ARGN})
  group_sources(${group} ${grouped})
  list(APPEND ${list} ${grouped})
endmacro()

append_group(cpu_sources kernels kernels/cpu kernels/cpu/*)
add_cpu_kernels(cpu_kernels ${cpu_sources})

append_group(core_sources platform base platform platform/memory kernels tensor)
append_group(core_sources table table table/*)
append_group(core_sources framework framework framework/*)
append_group(core_sources io io io/*)
append_group(core_sources serving data serving)
append_group(core_sources executor distributed passes passes/* executor)
append_group(core_sources modules modules)
append_group(core_sources testing testing)
set(dense_families operators/loss operators/math operators/sequence operators/shape)
append_group(core_sources dense_ops ${dense_families})
file(GLOB families RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS operators/*)
list(REMOVE_ITEM families ${dense_families})
append_group(core_sources other_ops operators ${families})
add_library(core STATIC ${core_sources} ${cpu_kernels})
compile_in_groups(core)
precompile_standard_headers(core)
target_include_directories(core PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(core PRIVATE program_proto Eigen3::Eigen glog::glog gflags Threads::Threads
                                   nlohmann_json::nlohmann_json simdjson::simdjson ${CMAKE_DL_LIBS})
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

sources_in(cuda_kernels kernels/cuda kernels/cuda/many_tables kernels/cuda/retrieval
                        kernels/cuda/softmax)
set(cuda_kernels ${cuda_kernels} PARENT_SCOPE)
if(with_cuda)
  join_cuda_sources(cuda_kernels)
  sources_in(cub_sources kernels/cuda/cub)
  append_group(runtime_sources cuda_runtime platform/cuda)
  add_sparsefluid_library(sparsefluid ${cuda_kernels} ${cub_sources} ${runtime_sources})
  compile_in_groups(sparsefluid)
  target_compile_definitions(sparsefluid PRIVATE SPARSEFLUID_BACKEND=cuda
    SPARSEFLUID_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  target_link_libraries(sparsefluid PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
else()
  sources_in(stand_ins kernels/cuda/absent platform/cuda/absent)
  add_sparsefluid_library(sparsefluid ${stand_ins})
endif()

set(version SPARSEFLUID_VERSION="${PROJECT_VERSION}")
target_compile_definitions(core PRIVATE ${version})
target_compile_definitions(sparsefluid INTERFACE ${version})
target_compile_features(sparsefluid INTERFACE cxx_std_20)

if(MPI_CXX_FOUND)
  sources_in(mpi_sources distributed/mpi)
  add_library(sparsefluid_mpi MODULE ${mpi_sources})
  target_link_libraries(sparsefluid_mpi PRIVATE sparsefluid MPI::MPI_CXX)
  set_target_properties(sparsefluid_mpi PROPERTIES INSTALL_RPATH $ORIGIN
                                                   INSTALL_RPATH_USE_LINK_PATH ON)
endif()

if(SPARSEFLUID_PYTHON)
  add_subdirectory(pybind)
endif()
