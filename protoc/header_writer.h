// Writes the C++ for the services of one .proto file.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "protoc/methods.h"

namespace rpc::protoc {

absl::StatusOr<std::string> write_header(const pb::FileDescriptor& file);

}  // namespace rpc::protoc
