# The lite runtime registers no descriptors, so it cannot collide with Paddle's in one process.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/sparsefluid_program.pb)
add_custom_command(
  OUTPUT ${generated}.cc ${generated}.h
  COMMAND ${Protobuf_PROTOC_EXECUTABLE} -I ${CMAKE_CURRENT_SOURCE_DIR}
          --cpp_out ${CMAKE_CURRENT_BINARY_DIR} sparsefluid_program.proto
  DEPENDS sparsefluid_program.proto
  VERBATIM)

add_library(program_proto STATIC ${generated}.cc)
set_target_properties(program_proto PROPERTIES CXX_VISIBILITY_PRESET hidden
                                               EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(program_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(program_proto PUBLIC protobuf::libprotobuf-lite)
