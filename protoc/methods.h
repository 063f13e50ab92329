// Gives each method of a service its id and fingerprint. Programs that were built apart must agree
// on both, so no release may change how they are computed.
#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <vector>

namespace rpc::protoc {

namespace pb = google::protobuf;

struct Method {
  const pb::MethodDescriptor* descriptor = nullptr;
  std::uint32_t id = 0;
  std::uint32_t fingerprint = 0;
  bool is_idempotent = false;
};

/// Fails if a comment sets an id where it would be ignored, or be taken for another method's.
absl::Status check_id_comments(const pb::FileDescriptor& file);

/// Fails if two methods have the same id, or a comment gives one a bad id.
absl::StatusOr<std::vector<Method>> methods_of(const pb::ServiceDescriptor& service);

}  // namespace rpc::protoc
