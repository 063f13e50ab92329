# docs/installing.md lists the oldest versions that are accepted.

# Finds a package of version `least` or later. find_package cannot ask for that, since Abseil
# accepts only its exact version, and others only their major one. Abseil's head has no version.
macro(rpc_require_package name least)
  find_package(${name} REQUIRED)
  if(${name}_VERSION AND ${name}_VERSION VERSION_LESS ${least})
    message(FATAL_ERROR "librpc needs ${name} ${least} or later, but found ${${name}_VERSION} in "
      "${${name}_DIR}. Install a later one, and set ${name}_DIR to the folder of its CMake files.")
  endif()
endmacro()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
rpc_require_package(absl 20220623)
rpc_require_package(spdlog 1.10)
pkg_check_modules(RPC_OPENSSL REQUIRED IMPORTED_TARGET openssl>=3.0)
pkg_check_modules(RPC_SODIUM REQUIRED IMPORTED_TARGET libsodium>=1.0.18)

if(RPC_BUILD_PROGRAMS)
  rpc_require_package(CLI11 2.1)
  rpc_require_package(fmt 8.1)
  rpc_require_package(nlohmann_json 3.11)
endif()

# Fails unless the option is AUTO, ON or OFF. After it, if(<option>) is true of AUTO and ON.
function(rpc_check_choice option)
  if(NOT "${${option}}" MATCHES "^(AUTO|ON|on|TRUE|1|OFF|off|FALSE|0)$")
    message(FATAL_ERROR "${option} is '${${option}}', but must be AUTO, ON or OFF")
  endif()
endfunction()

# Looks for a pkg-config module as an AUTO, ON or OFF option asks. Sets <prefix>_FOUND and makes
# the target PkgConfig::<prefix>.
macro(rpc_optional_module option prefix module)
  rpc_check_choice(${option})
  if(${option} STREQUAL "AUTO")
    pkg_check_modules(${prefix} IMPORTED_TARGET ${module})
  elseif(${option})
    pkg_check_modules(${prefix} REQUIRED IMPORTED_TARGET ${module})
  else()
    set(${prefix}_FOUND FALSE)
  endif()
endmacro()

rpc_optional_module(RPC_WITH_DPDK RPC_DPDK libdpdk>=22.11)
rpc_optional_module(RPC_WITH_VERBS RPC_VERBS libibverbs>=1.13)

# It has no pkg-config module, and exists only for x86-64.
rpc_check_choice(RPC_WITH_IPSEC_MB)
if(RPC_WITH_IPSEC_MB STREQUAL "AUTO")
  find_library(RPC_IPSEC_MB_LIBRARY IPSec_MB)
elseif(RPC_WITH_IPSEC_MB)
  find_library(RPC_IPSEC_MB_LIBRARY IPSec_MB REQUIRED)
endif()

rpc_check_choice(RPC_WITH_PROTOBUF)
set(RPC_PROTOC_FOUND FALSE)
if(RPC_WITH_PROTOBUF)
  librpc_find_protobuf()
  if(TARGET protobuf::libprotoc AND TARGET protobuf::protoc)
    set(RPC_PROTOC_FOUND TRUE)
  elseif(NOT RPC_WITH_PROTOBUF STREQUAL "AUTO")
    message(FATAL_ERROR "RPC_WITH_PROTOBUF needs libprotoc-dev and protobuf-compiler")
  endif()
endif()
