# A second libsparsefluid.so, in emulated_cuda/, whose .cu files are compiled for the host. With
# that folder on LD_LIBRARY_PATH, the same test programs find a CUDAPlace. It is never installed.
set_source_files_properties(${cuda_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -fno-strict-aliasing)
sources_in(emulation emulated_cuda)
add_sparsefluid_library(sparsefluid_emulated ${cuda_kernels} ${emulation})
target_compile_definitions(sparsefluid_emulated PRIVATE SPARSEFLUID_BACKEND=cuda)
set_target_properties(sparsefluid_emulated PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated_cuda)

find_package(GTest CONFIG REQUIRED)
sources_in(test_sources cpp cpp/*)
add_executable(sparsefluid_tests ${test_sources})
target_compile_options(sparsefluid_tests PRIVATE -O1)
target_compile_definitions(sparsefluid_tests PRIVATE
  SPARSEFLUID_TEST_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/formats")
target_link_libraries(sparsefluid_tests PRIVATE sparsefluid GTest::gmock_main)
add_dependencies(sparsefluid_tests sparsefluid_emulated)

add_test(NAME native COMMAND sparsefluid_tests --gtest_brief=1)
add_test(NAME emulated_cuda COMMAND sparsefluid_tests --gtest_brief=1 --gtest_filter=*/cuda)
set_tests_properties(emulated_cuda PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulated_cuda;SPARSEFLUID_REQUIRE_GPU=set:1")

add_subdirectory(fuzz)
