# Most sources are short, so compiling one is mostly parsing headers and instantiating the same
# templates as its neighbours. These functions pay for that once.
#
# Sources that are compiled together must not share a name in their anonymous namespaces.
# tools/lint turns all this off, and so checks that each source also compiles alone.
option(SPARSEFLUID_UNITY "Compile sources in groups, with precompiled headers" ON)

# Makes the sources one translation unit, in any target that calls compile_in_groups. Groups are
# named, and not counted off, so that adding a file rebuilds only its own.
function(group_sources group)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

function(compile_in_groups target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPARSEFLUID_UNITY} UNITY_BUILD_MODE GROUP)
  if(SPARSEFLUID_UNITY)  # GCC takes an included source for a header, which may not use local types.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# Replaces the .cu files in the list LIST by one that includes them all. CMake does that only
# from version 3.31 on.
function(join_cuda_sources list)
  if(SPARSEFLUID_UNITY)
    list(TRANSFORM ${list} REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE lines)
    string(JOIN "" content ${lines})
    file(CONFIGURE OUTPUT ${list}.cu CONTENT "${content}")
    set(${list} ${CMAKE_CURRENT_BINARY_DIR}/${list}.cu PARENT_SCOPE)
  endif()
endfunction()

# It costs as much as parsing them three times, so it suits only a target of many units.
function(precompile_standard_headers target)
  if(SPARSEFLUID_UNITY)
    set(headers algorithm array atomic bit charconv chrono cmath filesystem functional map memory
                mutex numeric optional set shared_mutex sstream string thread variant vector)
    list(TRANSFORM headers REPLACE "(.+)" "<\\1>")
    target_precompile_headers(${target} PRIVATE ${headers} ${ARGN})
  endif()
endfunction()
