cmake_minimum_required(VERSION 3.25)
project(train LANGUAGES CXX)

find_package(sparsefluid REQUIRED)

add_executable(train main.cc)
target_link_libraries(train PRIVATE sparsefluid::sparsefluid)
