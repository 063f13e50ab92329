cmake_minimum_required(VERSION 3.22)
project(parcels CXX)
if(NOT TARGET librpc::rpc)
  find_package(librpc 0.2 REQUIRED)
endif()

add_library(parcels STATIC)
librpc_generate(TARGET parcels PROTOS parcels.proto)

foreach(program server client)
  add_executable(parcels-${program} ${program}.cc)
  target_link_libraries(parcels-${program} PRIVATE parcels)
endforeach()
