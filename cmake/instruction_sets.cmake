# add_cpu_kernels(RESULT sources...) compiles the sources once for each instruction set, and sets
# RESULT to one object file for each.
#
# Every copy has its own versions of inline functions, the standard library's among them.
# Left global, the linker would keep just one, and might hand AVX-512 code to an older CPU.
# So each copy is linked on its own first, and keeps a single global symbol: its CpuBackend.

set(instruction_sets Baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets Avx2 Avx512)
endif()
set(Avx2_options -mavx2 -mfma -mbmi -mbmi2)
set(Avx512_options ${Avx2_options} -mavx512f -mavx512dq -mavx512vl -mavx512bw
                   -mprefer-vector-width=512)

function(add_cpu_kernels result)
  set(objects)
  foreach(isa IN LISTS instruction_sets)
    set(target kernels_${isa})
    add_library(${target} OBJECT ${ARGN})
    compile_in_groups(${target})
    target_compile_definitions(${target} PRIVATE SPARSEFLUID_BACKEND=cpu SPARSEFLUID_ISA=k${isa})
    # GCC 12 warns about the undefined vectors in its own AVX-512 headers.
    target_compile_options(${target} PRIVATE ${${isa}_options}
      $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique -Wno-maybe-uninitialized -Wno-uninitialized>)
    if(NOT isa STREQUAL Baseline)  # Tools need to see each source only once.
      set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()

    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CMAKE_LINKER} -r --force-group-allocation $<TARGET_OBJECTS:${target}> -o ${object}
      COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=_ZN11sparsefluid7kernels10CpuBackend*
              ${object}
      DEPENDS ${target} $<TARGET_OBJECTS:${target}>
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()
