// What the handles of the C API hold.
#pragma once

#include <optional>

#include "librpc/c.h"
#include "librpc/rpc.h"

struct librpc_body {
  rpc::Body bytes;
  /// The same memory, if the application lent it. It also holds the release of an empty body.
  std::optional<rpc::Destination> destination = {};
};

struct librpc_memory {
  rpc::RegisteredMemory memory;
};

struct librpc_request {
  /// The handler's argument, or `deferred`. Moving the argument would copy its payload.
  rpc::Request* request = nullptr;
  librpc_body body;
  std::optional<rpc::Request> deferred = {};
};

struct librpc_response {
  rpc::Bytes payload;
  librpc_body body;
  /// Empty in a callback, which borrows the payload.
  std::optional<rpc::Response> owner = {};
};

struct librpc_endpoint {
  rpc::Endpoint endpoint;
};

struct librpc_server {
  rpc::Server server;
};

struct librpc_channel {
  rpc::Channel channel;
};

namespace rpc::c {

inline const librpc_body* unless_empty(const librpc_body& body) {
  return body.bytes.empty() ? nullptr : &body;
}

/// Throws unless the body is of the application's own memory.
const Destination& to_destination(const librpc_body& body);

}  // namespace rpc::c
