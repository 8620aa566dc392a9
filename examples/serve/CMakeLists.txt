cmake_minimum_required(VERSION 3.25)
project(serve LANGUAGES CXX)

find_package(sparsefluid REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(serve main.cc)
target_link_libraries(serve PRIVATE sparsefluid::sparsefluid nlohmann_json)

add_executable(attention attention.cc)
target_link_libraries(attention PRIVATE sparsefluid::sparsefluid)
