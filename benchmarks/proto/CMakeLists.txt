# The manual's example service, on gRPC and on librpc, for `./run peers`.
set(proto_folder ${PROJECT_SOURCE_DIR}/docs/examples/parcels)
set(here ${CMAKE_CURRENT_BINARY_DIR})
find_program(RPC_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
find_program(RPC_OPENSSL_PROGRAM openssl REQUIRED)

add_custom_command(OUTPUT parcels.grpc.pb.cc parcels.grpc.pb.h
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=${RPC_GRPC_PLUGIN} --grpc_out=${here}
          --proto_path=${proto_folder} parcels.proto
  DEPENDS ${proto_folder}/parcels.proto VERBATIM)
# One certificate for 127.0.0.1, which is its own authority, serves both sides of both programs.
add_custom_command(OUTPUT loopback.crt loopback.key
  COMMAND ${RPC_OPENSSL_PROGRAM} req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc
          -days 3650 -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1
          -keyout loopback.key -out loopback.crt VERBATIM)

add_library(rpc_parcels_messages STATIC loopback.crt)
librpc_generate(TARGET rpc_parcels_messages PROTOS ${proto_folder}/parcels.proto
  IMPORT_DIRS ${proto_folder})
target_compile_definitions(rpc_parcels_messages PUBLIC RPC_CREDENTIALS="${here}/loopback")
target_link_libraries(rpc_parcels_messages PUBLIC rpc_peers_echo)

add_custom_target(rpc_parcels_grpc_protos DEPENDS ${here}/parcels.grpc.pb.cc)
add_library(rpc_parcels_grpc STATIC parcels.grpc.pb.cc)
add_dependencies(rpc_parcels_grpc rpc_parcels_grpc_protos)
target_include_directories(rpc_parcels_grpc SYSTEM PUBLIC ${here})
target_link_libraries(rpc_parcels_grpc PUBLIC rpc_parcels_messages PkgConfig::RPC_GRPC)
rpc_mark_generated(rpc_parcels_messages)
rpc_mark_generated(rpc_parcels_grpc)

add_executable(rpc-parcels-librpc librpc_parcels.cc)
target_link_libraries(rpc-parcels-librpc PRIVATE rpc_parcels_messages)
add_executable(rpc-parcels-grpc grpc_parcels.cc)
target_link_libraries(rpc-parcels-grpc PRIVATE rpc_parcels_grpc)
