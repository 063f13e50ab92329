// Interceptors that carry a W3C trace context: https://www.w3.org/TR/trace-context/.
#pragma once

#include <absl/strings/str_format.h>
#include <librpc/rpc.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <string_view>

namespace tracing {

/// One call, as its client or its server sees it. The ids are in lower-case hexadecimal.
struct Span {
  std::string trace_id;
  std::string id;
  /// Empty for the first span of a trace.
  std::string parent_id;
  bool is_sampled = true;
};

/// Takes each span as it ends. Several threads may run it at once.
using Exporter = std::function<void(const Span&, const absl::Status&)>;

/// 64 bits, which are never all zero.
inline std::string random_id() {
  thread_local std::random_device source;
  thread_local std::mt19937_64 random(std::uniform_int_distribution<std::uint64_t>{}(source));
  return absl::StrFormat("%016x", std::uniform_int_distribution<std::uint64_t>(1)(random));
}

/// The span that `version-traceid-parentid-flags` names, unless the header is invalid.
inline std::optional<Span> parse_traceparent(std::string_view header) {
  constexpr std::string_view kShape = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  constexpr std::string_view kDigits = "0123456789abcdef";
  if (header.size() < kShape.size() || header.starts_with("ff")) return std::nullopt;
  for (std::size_t at = 0; at < kShape.size(); ++at) {
    const bool is_digit = kDigits.find(header[at]) != std::string_view::npos;
    if (kShape[at] == 'x' ? !is_digit : header[at] != '-') return std::nullopt;
  }
  // Only a later version may have more fields.
  const std::string_view rest = header.substr(kShape.size());
  if (!rest.empty() && (header.starts_with("00") || rest.front() != '-')) return std::nullopt;
  const Span span{.trace_id = std::string(header.substr(3, 32)),
                  .id = std::string(header.substr(36, 16)),
                  .parent_id = {},
                  .is_sampled = kDigits.find(header[54]) % 2 == 1};
  if (span.trace_id == std::string(32, '0') || span.id == std::string(16, '0')) return std::nullopt;
  return span;
}

/// Begins a child of the span that `metadata` names, or else a trace, and names the new span there.
inline Span begin_span(rpc::Metadata& metadata) {
  const std::optional<Span> parent = parse_traceparent(metadata.find("traceparent").value_or(""));
  if (!parent) metadata.erase("tracestate");
  Span span = parent ? Span{parent->trace_id, random_id(), parent->id, parent->is_sampled}
                     : Span{random_id() + random_id(), random_id(), ""};
  metadata.set("traceparent",
               absl::StrFormat("00-%s-%s-%02x", span.trace_id, span.id, span.is_sampled));
  return span;
}

inline rpc::ServerInterceptor trace_requests(const Exporter& exporter) {
  return [exporter](rpc::Request& request) {
    request.on_answer([exporter, span = begin_span(request.mutable_metadata())](
                          const absl::Status& status, rpc::Metadata&) { exporter(span, status); });
  };
}

inline rpc::ClientInterceptor trace_calls(const Exporter& exporter) {
  return [exporter](rpc::OutgoingCall& call) {
    if (call.parent != nullptr) {
      for (const auto& [key, value] : call.parent->metadata().entries()) {
        if (key == "traceparent" || key == "tracestate") call.metadata.set(key, value);
      }
    }
    call.on_end.emplace_back(
        [exporter, span = begin_span(call.metadata)](const rpc::Response& response) {
          exporter(span, response.status());
        });
    return absl::OkStatus();
  };
}

/// For `ServerOptions::endpoint`, `ChannelOptions::endpoint` or `Endpoint::create`.
inline rpc::Options traced(const Exporter& exporter) {
  return {.client_interceptors = {trace_calls(exporter)},
          .server_interceptors = {trace_requests(exporter)}};
}

}  // namespace tracing
