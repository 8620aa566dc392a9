cmake_minimum_required(VERSION 3.25)
project(sparsefluid VERSION 0.1.0 LANGUAGES CXX)

option(SPARSEFLUID_PYTHON "Build the Python extension" ${SKBUILD})
option(SPARSEFLUID_TESTS "Build the C++ tests, and the host emulation of CUDA that tests use" OFF)
option(SPARSEFLUID_CUDA "Build the CUDA kernels if the toolkit is found" ON)
set(SPARSEFLUID_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/instruction_sets.cmake)

add_subdirectory(proto)
add_subdirectory(paddle)
if(SPARSEFLUID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
