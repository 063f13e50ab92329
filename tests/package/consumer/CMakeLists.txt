# A user's project. consume.sh copies it out of the checkout, with apps/hello and docs/examples.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)
enable_testing()

if(LIBRPC_URL)
  include(FetchContent)
  FetchContent_Declare(librpc GIT_REPOSITORY ${LIBRPC_URL} GIT_TAG ${LIBRPC_COMMIT})
  FetchContent_MakeAvailable(librpc)
  add_subdirectory(examples/blocks)
  add_subdirectory(examples/parcels)
else()
  # A project that was written for the first release still finds this one.
  find_package(librpc 0.1 REQUIRED)
endif()

foreach(side server client)
  add_executable(rpc-hello-${side} ${side}.cc)
  target_link_libraries(rpc-hello-${side} PRIVATE librpc::rpc)
endforeach()
