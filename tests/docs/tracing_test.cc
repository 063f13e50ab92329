// The manual's tracing interceptors, from a client through two relays to a last server.
#include "docs/examples/tracing.h"

#include <librpc/coroutine.h>
#include <librpc/sim.h>

#include <set>
#include <string>
#include <vector>

#include "tests/support/catch.h"

namespace tracing {
namespace {

using rpc::test::must;

constexpr rpc::MethodId kLookUp = 1;
constexpr const char* kTraceId = "4bf92f3577b34da6a3ce929d0e0e4736";
constexpr const char* kSpanId = "00f067aa0ba902b7";

rpc::Task<> relay(rpc::Channel next, rpc::Request request) {
  const rpc::CallOptions options{.parent = &request};
  const rpc::Response response =
      co_await rpc::async_call(next, kLookUp, request.payload(), options);
  response.ok() ? request.respond(response.payload()) : request.fail(response.status());
}

class Chain {
 public:
  Chain() {
    rpc::Options options = traced([this](const Span& span, const absl::Status& status) {
      spans.insert(spans.begin(), span);
      codes.insert(status.code());
    });
    options.read_environment = false;
    options.settings["hugepages"] = "off";
    std::string address;
    for (int hop = 0; hop < 3; ++hop) address = add_server(options, address);
    channel_ = must(rpc::Channel::create(*must(network_.add_host().start(options)), address));
  }

  void call(const rpc::Metadata& metadata) {
    spans.clear();
    REQUIRE(absl::IsNotFound(
        channel_.call_and_wait(kLookUp, rpc::Bytes(), {.metadata = &metadata}).status()));
    REQUIRE(spans.size() == 6);
  }

  /// The outermost first.
  std::vector<Span> spans;
  std::set<absl::StatusCode> codes;
  /// What the last server's handler saw.
  rpc::Metadata arrived;

 private:
  std::string add_server(const rpc::Options& options, const std::string& next_address) {
    rpc::Server& server = *must(network_.add_host().start_server({.endpoint = options}));
    server.on_each_thread([this, next_address](rpc::ServerThread& thread) {
      if (next_address.empty()) {
        return thread.serve(kLookUp, [this](rpc::Request request) {
          arrived = request.metadata();
          request.fail(absl::NotFoundError("nothing is here"));
        });
      }
      const rpc::Channel next = must(rpc::Channel::create(thread.endpoint(), next_address));
      thread.serve(kLookUp, [next](rpc::Request request) { relay(next, std::move(request)); });
    });
    REQUIRE_OK(server.start());
    return server.address();
  }

  rpc::sim::Network network_;
  rpc::Channel channel_;
};

std::string header(const std::string& version, const std::string& trace_id,
                   const std::string& span_id, const std::string& flags) {
  return version + '-' + trace_id + '-' + span_id + '-' + flags;
}

}  // namespace

TEST_CASE("A trace keeps its id over three hops, and each span is the child of the one before") {
  Chain chain;
  chain.call({{"traceparent", header("00", kTraceId, kSpanId, "01")},
              {"tracestate", "vendor=1"},
              {"password", "secret"}});
  std::set<std::string> ids{kSpanId};
  std::string parent_id = kSpanId;
  for (const Span& span : chain.spans) {
    CHECK(span.trace_id == kTraceId);
    CHECK(span.parent_id == parent_id);
    CHECK(ids.insert(span.id).second);
    parent_id = span.id;
  }
  CHECK(chain.codes == std::set{absl::StatusCode::kNotFound});
  CHECK(std::string(chain.arrived.find("traceparent").value_or("")) ==
        header("00", kTraceId, parent_id, "01"));
  CHECK(std::string(chain.arrived.find("tracestate").value_or("")) == "vendor=1");
  CHECK_FALSE(chain.arrived.find("password").has_value());
}

TEST_CASE("A later version is passed on as version 00, with only the flag that is known") {
  Chain chain;
  chain.call({{"traceparent", header("cc", kTraceId, kSpanId, "fe-more")}});
  CHECK(std::string(chain.arrived.find("traceparent").value_or("")) ==
        header("00", kTraceId, chain.spans.back().id, "00"));
}

TEST_CASE("An invalid header starts a new trace") {
  Chain chain;
  std::set<std::string> trace_ids{kTraceId};
  for (const std::string& invalid :
       {std::string(), header("ff", kTraceId, kSpanId, "01"), header("00", kTraceId, kSpanId, "1"),
        header("00", kTraceId, kSpanId, "0A"), header("00", kTraceId, kSpanId, "01-more"),
        header("cc", kTraceId, kSpanId, "01more"), header("00", kSpanId, kTraceId, "01"),
        header("00", std::string(32, '0'), kSpanId, "01"),
        header("00", kTraceId, std::string(16, '0'), "01")}) {
    CAPTURE(invalid);
    chain.call({{"traceparent", invalid}, {"tracestate", "vendor=1"}});
    CHECK(chain.spans.front().parent_id.empty());
    CHECK(trace_ids.insert(chain.spans.front().trace_id).second);
    CHECK(chain.spans.back().trace_id == chain.spans.front().trace_id);
    CHECK_FALSE(chain.arrived.find("tracestate").has_value());
  }
}

}  // namespace tracing
