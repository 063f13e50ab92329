// protoc-gen-librpc: writes x.rpc.h for the services of x.proto. docs/protobuf.md is its manual.
#include <google/protobuf/compiler/code_generator.h>
#include <google/protobuf/compiler/cpp/names.h>
#include <google/protobuf/compiler/plugin.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>
#include <memory>
#include <string>

#include "protoc/header_writer.h"

namespace rpc::protoc {
namespace {

class Generator final : public pb::compiler::CodeGenerator {
 public:
  bool Generate(const pb::FileDescriptor* file, const std::string& parameter,
                pb::compiler::GeneratorContext* context, std::string* error) const override {
    if (!parameter.empty()) {
      *error = "protoc-gen-librpc takes no options, but was given '" + parameter + "'";
      return false;
    }
    const absl::StatusOr<std::string> header = write_header(*file);
    if (!header.ok()) {
      *error = std::string(header.status().message());
      return false;
    }
    const std::unique_ptr<pb::io::ZeroCopyOutputStream> out(
        context->Open(pb::compiler::cpp::StripProto(file->name()) + ".rpc.h"));
    pb::io::CodedOutputStream(out.get()).WriteString(*header);
    return true;
  }

  // Optional fields and editions change only messages, which this plugin does not look into.
#if GOOGLE_PROTOBUF_VERSION >= 5027000
  std::uint64_t GetSupportedFeatures() const override {
    return FEATURE_PROTO3_OPTIONAL | FEATURE_SUPPORTS_EDITIONS;
  }
  pb::Edition GetMinimumEdition() const override { return pb::EDITION_PROTO2; }
  pb::Edition GetMaximumEdition() const override { return pb::EDITION_2024; }
#else
  std::uint64_t GetSupportedFeatures() const override { return FEATURE_PROTO3_OPTIONAL; }
#endif
};

}  // namespace
}  // namespace rpc::protoc

int main(int argc, char** argv) {
  const rpc::protoc::Generator generator;
  return google::protobuf::compiler::PluginMain(argc, argv, &generator);
}
