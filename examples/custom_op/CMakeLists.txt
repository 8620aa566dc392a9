cmake_minimum_required(VERSION 3.25)
project(custom_op LANGUAGES CXX)
option(WITH_CUDA "Build the CUDA kernels if the toolkit is found" ON)

find_package(sparsefluid REQUIRED)
find_package(GTest CONFIG REQUIRED)

add_library(squareplus SHARED squareplus_op.cc)
target_link_libraries(squareplus PUBLIC sparsefluid::sparsefluid)

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(WITH_CUDA AND CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Debian 12's CMake does not know the flag.
  target_sources(squareplus PRIVATE squareplus_op.cu)
  target_compile_definitions(squareplus PRIVATE WITH_CUDA)
  set_target_properties(squareplus PROPERTIES CUDA_STANDARD 20 CUDA_EXTENSIONS OFF
                                              CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
endif()

add_executable(squareplus_test squareplus_test.cc)
target_link_libraries(squareplus_test PRIVATE squareplus GTest::gtest_main)
enable_testing()
add_test(NAME squareplus COMMAND squareplus_test)
