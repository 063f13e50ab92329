set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
file(GLOB example_sources CONFIGURE_DEPENDS ${examples}/*.cc)
add_library(rpc_doc_examples OBJECT ${example_sources})
target_link_libraries(rpc_doc_examples PRIVATE librpc::rpc)
# Each must compile with only its own includes.
set_target_properties(rpc_doc_examples PROPERTIES UNITY_BUILD OFF)
target_compile_options(rpc_doc_examples PRIVATE -O0)

rpc_add_test(docs-tracing LABELS plain SOURCES tracing_test.cc LIBRARIES absl::str_format)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-O0)
set(example bash ${CMAKE_CURRENT_SOURCE_DIR}/example.sh)
add_subdirectory(${examples}/tutorial tutorial)
rpc_add_test_command(docs-tutorial LABELS process COMMAND ${example} tutorial.md
  $<TARGET_FILE:primes-server> $<TARGET_FILE:primes-client> $<TARGET_FILE:primes-parallel>)
add_subdirectory(${examples}/blocks blocks)
rpc_add_test_command(docs-c LABELS process COMMAND ${example} c.md
  $<TARGET_FILE:blocks-server> $<TARGET_FILE:blocks-client>)
if(RPC_PROTOC_FOUND)
  add_subdirectory(${examples}/parcels parcels)
  rpc_mark_generated(parcels)
  rpc_add_test_command(docs-protobuf LABELS process COMMAND ${example} protobuf.md
    $<TARGET_FILE:parcels-server> $<TARGET_FILE:parcels-client>)
endif()

rpc_add_test_command(docs-architecture LABELS process
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/include_directions.py)

# Appends the sources of every target in `directory` and below to the file `list`.
function(rpc_list_sources directory list)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cc?$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory})
      file(APPEND ${list} "${source}\n")
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    rpc_list_sources(${child} ${list})
  endforeach()
endfunction()

set(compiled ${CMAKE_CURRENT_BINARY_DIR}/compiled.txt)
file(WRITE ${compiled} "")
cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [[${PROJECT_SOURCE_DIR}]]
  CALL rpc_list_sources [[${PROJECT_SOURCE_DIR}]] [[${compiled}]])")
rpc_add_test_command(docs-code LABELS process
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/code_blocks.sh ${compiled})
