#include "protoc/methods.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <regex>
#include <string>
#include <string_view>

namespace rpc::protoc {
namespace {

// Lower ids are left for methods that are numbered by hand, and higher ones for built-in methods.
constexpr std::uint32_t kFirstHashedId = 1024;
constexpr std::uint32_t kIdLimit = 0xff00;

std::uint64_t fnv1a(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

// The id is set in a comment, because a custom option would make every other user of the file,
// such as gRPC, import a file of librpc's.
absl::StatusOr<std::uint32_t> id_of(const pb::MethodDescriptor& method, std::uint64_t hash) {
  pb::SourceLocation source;
  method.GetSourceLocation(&source);
  const std::string comments = source.leading_comments + "\n" + source.trailing_comments;
  const std::regex directive(R"(librpc[ \t]*:[ \t]*id\b[ \t]*=?[ \t]*(\S*))", std::regex::icase);
  std::smatch match;
  if (!std::regex_search(comments, match, directive)) {
    return kFirstHashedId + static_cast<std::uint32_t>(hash % (kIdLimit - kFirstHashedId));
  }
  std::uint32_t id = 0;
  if (absl::SimpleAtoi(match.str(1), &id) && id < kIdLimit) return id;
  return absl::InvalidArgumentError(absl::StrCat("line ", source.start_line + 1, ": the id of ",
                                                 method.full_name(), " is '", match.str(1),
                                                 "', but must be from 0 to ", kIdLimit - 1));
}

}  // namespace

absl::StatusOr<std::vector<Method>> methods_of(const pb::ServiceDescriptor& service) {
  std::vector<Method> methods;
  for (int index = 0; index < service.method_count(); ++index) {
    const pb::MethodDescriptor& method = *service.method(index);
    const std::uint64_t hash = fnv1a(std::string(method.full_name()));
    const absl::StatusOr<std::uint32_t> id = id_of(method, hash);
    if (!id.ok()) return id.status();
    if (const auto other = std::ranges::find(methods, *id, &Method::id); other != methods.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          other->descriptor->full_name(), " and ", method.full_name(), " both have the id ", *id,
          "; give the newer one another, with a comment such as '// librpc:id=100' above it"));
    }
    methods.push_back({.descriptor = &method,
                       .id = *id,
                       .fingerprint = static_cast<std::uint32_t>(hash >> 32),
                       .is_idempotent = method.options().idempotency_level() !=
                                        pb::MethodOptions::IDEMPOTENCY_UNKNOWN});
  }
  return methods;
}

}  // namespace rpc::protoc
