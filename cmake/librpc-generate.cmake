# Turns .proto files into messages and librpc services. docs/protobuf.md is its manual.

macro(librpc_find_protobuf)
  if(NOT TARGET protobuf::libprotobuf)
    # Only Protobuf's own package knows which parts of Abseil it needs. Debian's has none.
    find_package(Protobuf CONFIG QUIET)
    if(NOT Protobuf_FOUND)
      find_package(Protobuf MODULE QUIET)
    endif()
  endif()
endmacro()

# librpc_generate(TARGET target PROTOS file... [IMPORT_DIRS directory...] [SERVICES_ONLY])
function(librpc_generate)
  cmake_parse_arguments(PARSE_ARGV 0 arg SERVICES_ONLY TARGET "PROTOS;IMPORT_DIRS")
  if(NOT TARGET "${arg_TARGET}" OR NOT arg_PROTOS OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: librpc_generate(TARGET <existing target> PROTOS <file>... "
                        "[IMPORT_DIRS <directory>...] [SERVICES_ONLY])")
  endif()
  # CMake lets only the targets of one directory use the output of its commands.
  get_target_property(directory ${arg_TARGET} BINARY_DIR)
  if(NOT directory STREQUAL CMAKE_CURRENT_BINARY_DIR)
    message(FATAL_ERROR "librpc_generate must be called in the directory that makes ${arg_TARGET}")
  endif()
  if(NOT TARGET librpc::protoc-gen-librpc)
    message(FATAL_ERROR "librpc_generate needs protoc-gen-librpc. Install the package "
      "librpc-protobuf, or build librpc where libprotoc-dev and protobuf-compiler are installed.")
  endif()
  librpc_find_protobuf()
  if(NOT TARGET protobuf::protoc)
    message(FATAL_ERROR "librpc_generate needs libprotobuf-dev and protobuf-compiler")
  endif()

  if(NOT arg_IMPORT_DIRS)
    set(arg_IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  foreach(list IMPORT_DIRS PROTOS)
    set(${list} "")
    foreach(path IN LISTS arg_${list})
      get_filename_component(path ${path} ABSOLUTE)
      list(APPEND ${list} ${path})
    endforeach()
  endforeach()
  list(TRANSFORM IMPORT_DIRS PREPEND --proto_path= OUTPUT_VARIABLE flags)

  set(out ${CMAKE_CURRENT_BINARY_DIR}/${arg_TARGET}_generated)
  list(APPEND flags --plugin=protoc-gen-librpc=$<TARGET_FILE:librpc::protoc-gen-librpc>
    --librpc_out=${out})
  set(suffixes .rpc.h)
  if(NOT arg_SERVICES_ONLY)
    list(APPEND flags --cpp_out=${out})
    list(APPEND suffixes .pb.h .pb.cc)
  endif()

  # protoc names its output after a file's path within the first directory that holds it.
  set(outputs "")
  foreach(proto IN LISTS PROTOS)
    set(name "")
    foreach(directory IN LISTS IMPORT_DIRS)
      cmake_path(IS_PREFIX directory ${proto} is_inside)
      if(is_inside AND name STREQUAL "")
        file(RELATIVE_PATH name ${directory} ${proto})
      endif()
    endforeach()
    if(name STREQUAL "")
      message(FATAL_ERROR "librpc_generate: ${proto} is under none of IMPORT_DIRS (${IMPORT_DIRS})")
    endif()
    string(REGEX REPLACE "\\.proto$" "" name ${name})
    list(TRANSFORM suffixes PREPEND ${out}/${name} OUTPUT_VARIABLE files)
    list(APPEND outputs ${files})
  endforeach()

  add_custom_command(OUTPUT ${outputs}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${out}
    COMMAND protobuf::protoc ${flags} ${PROTOS}
    DEPENDS ${PROTOS} protobuf::protoc librpc::protoc-gen-librpc
    COMMENT "Generating the services of ${arg_TARGET}" VERBATIM)
  # With a target of its own, the command does not wait for the libraries that TARGET links.
  string(MD5 suffix "${outputs}")
  add_custom_target(${arg_TARGET}_protos_${suffix} DEPENDS ${outputs})
  add_dependencies(${arg_TARGET} ${arg_TARGET}_protos_${suffix})
  target_sources(${arg_TARGET} PRIVATE ${outputs})
  # The files of two messages define the same static names.
  set_source_files_properties(${outputs} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${arg_TARGET} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  # target_link_libraries would fail for a project that calls it without PUBLIC or PRIVATE.
  foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    set_property(TARGET ${arg_TARGET} APPEND PROPERTY ${property} librpc::rpc protobuf::libprotobuf)
  endforeach()
endfunction()
