find_package(absl CONFIG REQUIRED)
find_package(benchmark CONFIG REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)

add_executable(map_benchmark peers/map_benchmark.cc)
target_compile_options(map_benchmark PRIVATE -march=native)  # The peers at their best.
target_link_libraries(map_benchmark PRIVATE
  sparsefluid absl::flat_hash_map benchmark::benchmark Boost::headers)

add_library(floor MODULE peers/floor_peer.cc)
target_compile_options(floor PRIVATE -march=native)
target_link_libraries(floor PRIVATE sparsefluid)
