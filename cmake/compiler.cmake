set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  # Without these two, ccache passes over whatever uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Without contraction, a formula gives the same bits in every loop that it is compiled into.
set(host_options -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno
                 -fno-trapping-math -fno-semantic-interposition)
if(SPARSEFLUID_SANITIZE)
  list(APPEND host_options -fsanitize=${SPARSEFLUID_SANITIZE} -fno-sanitize-recover=all -O1 -g1
       -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SPARSEFLUID_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_options}>")
include_directories(${PROJECT_SOURCE_DIR})
