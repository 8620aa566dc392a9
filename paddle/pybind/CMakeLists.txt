find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Its own domain keeps our types apart from those of other nanobind modules.
nanobind_add_module(_native NB_DOMAIN sparsefluid NB_SUPPRESS_WARNINGS
  arrays.cc distributed.cc executor.cc files.cc keys.cc module.cc program.cc table.cc values.cc)
target_compile_definitions(_native PRIVATE SPARSEFLUID_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE sparsefluid)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)

install(TARGETS _native sparsefluid LIBRARY DESTINATION sparsefluid COMPONENT python)
if(TARGET sparsefluid_mpi)
  install(TARGETS sparsefluid_mpi LIBRARY DESTINATION sparsefluid COMPONENT python)
endif()
