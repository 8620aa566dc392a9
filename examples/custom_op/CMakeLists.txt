cmake_minimum_required(VERSION 3.25)
project(custom_op LANGUAGES CXX)

find_package(sparsefluid REQUIRED)
find_package(GTest CONFIG REQUIRED)

add_library(softsign SHARED softsign_op.cc)
target_link_libraries(softsign PUBLIC sparsefluid::sparsefluid)

add_executable(softsign_test softsign_test.cc)
target_link_libraries(softsign_test PRIVATE softsign GTest::gtest_main)
enable_testing()
add_test(NAME softsign COMMAND softsign_test)
