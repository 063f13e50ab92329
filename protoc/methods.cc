#include "protoc/methods.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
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
std::vector<std::string> ids_in(const std::string& comment) {
  static const std::regex directive(R"(librpc[ \t]*:[ \t]*id\b[ \t]*=?[ \t]*(\S*))",
                                    std::regex::icase);
  return {std::sregex_token_iterator(comment.begin(), comment.end(), directive, 1), {}};
}

bool is_method(const pb::SourceCodeInfo::Location& location) {
  return location.path_size() == 4 &&
         location.path(0) == pb::FileDescriptorProto::kServiceFieldNumber &&
         location.path(2) == pb::ServiceDescriptorProto::kMethodFieldNumber;
}

absl::StatusOr<std::uint32_t> id_of(const pb::MethodDescriptor& method, std::uint64_t hash) {
  pb::SourceLocation source;
  if (!method.GetSourceLocation(&source)) {
    return absl::InvalidArgumentError(
        "the descriptor has no comments, which may set ids: make it with --include_source_info");
  }
  const std::vector<std::string> ids = ids_in(source.leading_comments);
  if (ids.empty()) {
    return kFirstHashedId + static_cast<std::uint32_t>(hash % (kIdLimit - kFirstHashedId));
  }
  const std::string subject =
      absl::StrCat("line ", source.start_line + 1, ": the id of ", method.full_name());
  if (ids.size() > 1) return absl::InvalidArgumentError(subject + " is set more than once");
  std::uint32_t id = 0;
  if (absl::SimpleAtoi(ids.front(), &id) && id < kIdLimit) return id;
  return absl::InvalidArgumentError(
      absl::StrCat(subject, " is '", ids.front(), "', but must be from 0 to ", kIdLimit - 1));
}

}  // namespace

absl::Status check_id_comments(const pb::FileDescriptor& file) {
  pb::FileDescriptorProto copy;
  file.CopySourceCodeInfoTo(&copy);
  for (const pb::SourceCodeInfo::Location& location : copy.source_code_info().location()) {
    std::string others = absl::StrJoin(location.leading_detached_comments(), "\n");
    absl::StrAppend(&others, "\n", location.trailing_comments());
    if (!is_method(location)) absl::StrAppend(&others, "\n", location.leading_comments());
    if (ids_in(others).empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("near line ", location.span(0) + 1,
                     ": a 'librpc:id' comment must be directly above its method"));
  }
  return absl::OkStatus();
}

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
