function(name_missing_packages)
  message(FATAL_ERROR "sparsefluid needs some system packages. On Debian or Ubuntu:\n"
    "  apt-get install g++ libeigen3-dev libgflags-dev libgoogle-glog-dev libprotobuf-dev"
    " libsimdjson-dev libxxhash-dev nlohmann-json3-dev protobuf-compiler python3-dev")
endfunction()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # So that the next attempt looks again.
  name_missing_packages()
endif()
enable_language(CXX)

if(SPARSEFLUID_PYTHON)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
endif()
find_package(Threads REQUIRED)
find_package(Eigen3 3.4 NO_MODULE)
find_package(gflags)
find_package(glog)
find_package(nlohmann_json 3)
find_package(simdjson)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(SPARSEFLUID_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()

# The protoc beside the library: another one on PATH would generate code that does not match it.
find_path(protobuf_headers google/protobuf/message_lite.h)
find_program(Protobuf_PROTOC_EXECUTABLE protoc HINTS ${protobuf_headers}/../bin NO_DEFAULT_PATH)
find_package(Protobuf)

if(NOT (Eigen3_FOUND AND gflags_FOUND AND glog_FOUND AND XXHASH_INCLUDE_DIR AND nlohmann_json_FOUND
        AND simdjson_FOUND AND Protobuf_FOUND AND Protobuf_PROTOC_EXECUTABLE)
   OR (SPARSEFLUID_PYTHON AND NOT Python_FOUND))
  name_missing_packages()
endif()
