# The C++ package: `cmake --install`, and then `find_package(sparsefluid)`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# What users include. The headers that these include are installed too, but may change.
set(headers
  paddle/base/features.h
  paddle/data/encoder.h
  paddle/executor/executor.h
  paddle/executor/recommender.h
  paddle/executor/saved_model.h
  paddle/executor/scorer.h
  paddle/executor/training.h
  paddle/framework/op_library.h
  paddle/framework/operator.h
  paddle/framework/table/handle.h
  paddle/io/folder_snapshot.h
  paddle/operators/op.h
  paddle/operators/tensor_math.h
  paddle/passes/backward.h
  paddle/platform/parallel.h
  paddle/platform/stream.h
  paddle/testing/op_tester.h
  paddle/testing/thread_communicator.h)

set(installed)
while(headers)
  list(POP_FRONT headers header)
  if(NOT header IN_LIST installed)
    list(APPEND installed ${header})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/sparsefluid/${folder} COMPONENT cpp)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE ".*\"(.*)\".*" "\\1")
    list(APPEND headers ${includes})
  endif()
endwhile()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/sparsefluid)
install(TARGETS sparsefluid EXPORT sparsefluid LIBRARY COMPONENT cpp
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/sparsefluid)
install(EXPORT sparsefluid FILE sparsefluid-config.cmake NAMESPACE sparsefluid::
        DESTINATION ${package} COMPONENT cpp)
write_basic_package_version_file(sparsefluid-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sparsefluid-config-version.cmake DESTINATION ${package}
        COMPONENT cpp)
