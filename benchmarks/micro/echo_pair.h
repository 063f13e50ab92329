// A client and a server in one thread, making short calls with deadlines, with nothing in between.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <librpc/log.h>
#include <librpc/rpc.h>
#include "benchmarks/micro/pipe.h"

namespace rpc::micro {

struct EchoShape {
  bool packing = true;
  std::size_t in_flight = 64;
  std::size_t payload_bytes = 32;
  /// Calls go to these in turn.
  std::size_t active_sessions = 1;
  std::size_t idle_sessions = 0;
  /// If not 0, the calls go to a Channel with this many sessions instead.
  std::size_t channel_sessions = 0;
  bool has_metadata = false;
};

class EchoPair {
 public:
  explicit EchoPair(const EchoShape& shape)
      : shape_(shape),
        payload_(shape.payload_bytes),
        client_(open(to_client_, to_server_)),
        server_(open(to_server_, to_client_)) {
    // The calls in flight at the end fail, and their callbacks' exceptions would be logged.
    set_logger(nullptr);
    server_.serve(kEcho, [](Request request) { request.respond(request.payload()); });
    while (sessions_.size() < shape.active_sessions + shape.idle_sessions) {
      sessions_.push_back(client_.connect("pipe:1"));
    }
    if (shape.channel_sessions != 0) {
      channel_ = Channel::create(client_, "pipe:1", {.sessions_per_server = shape.channel_sessions})
                     .value();
    }
    while (server_.counters().sessions_connected < sessions_.size() + shape.channel_sessions)
      step(kHandshakeTime);
    // Lets the new sessions fall idle.
    for (int steps = 0; steps < 3000; ++steps) step(std::chrono::milliseconds(1));
    for (std::size_t call = 0; call < shape.in_flight; ++call) {
      if (shape.channel_sessions != 0) {
        keep_calling(channel_, kOptions);
      } else if (shape.has_metadata) {
        keep_calling(sessions_.front(), with_metadata_);
      } else {
        start_call();
      }
    }
  }

  /// Returns how many completed, which may be a few more.
  std::uint64_t make_calls(std::uint64_t count) {
    const std::uint64_t before = completed_;
    while (completed_ - before < count) step(kCallTime * shape_.in_flight);
    return completed_ - before;
  }

 private:
  static constexpr MethodId kEcho = 1;
  static constexpr CallOptions kOptions{.timeout = std::chrono::milliseconds(100)};
  /// The clock advances by about what real calls take, so that timers fire as often as in a real
  /// run.
  static constexpr Duration kCallTime = std::chrono::nanoseconds(200);
  static constexpr Duration kHandshakeTime = std::chrono::microseconds(20);

  Endpoint open(PipeBuffer& in, PipeBuffer& out) {
    return Endpoint::create({.settings = {{"packing", shape_.packing ? "on" : "off"}},
                             .read_environment = false},
                            std::make_unique<PipeEnd>(in, out, clock_))
        .value();
  }

  void step(Duration time) {
    client_.poll();
    server_.poll();
    clock_.advance(time);
  }

  void start_call() {
    if (++next_session_ >= shape_.active_sessions) next_session_ = 0;
    const auto call =
        sessions_[next_session_].call(kEcho, payload_, kOptions, [this](Response response) {
          if (!response.ok()) throw std::runtime_error(response.status().ToString());
          ++completed_;
          start_call();
        });
    if (!call.ok()) throw std::runtime_error(call.status().ToString());
  }

  template <typename Target>
  void keep_calling(const Target& target, const CallOptions& options) {
    const auto call =
        target.call(kEcho, payload_, options, [this, &target, &options](Response response) {
          if (!response.ok()) throw std::runtime_error(response.status().ToString());
          ++completed_;
          keep_calling(target, options);
        });
    if (!call.ok()) throw std::runtime_error(call.status().ToString());
  }

  EchoShape shape_;
  Metadata metadata_{{"traceparent", std::string(55, '0')}};
  CallOptions with_metadata_{.timeout = kOptions.timeout, .metadata = &metadata_};
  std::vector<std::byte> payload_;
  std::uint64_t completed_ = 0;
  std::size_t next_session_ = 0;
  SteppedClock clock_;
  PipeBuffer to_client_;
  PipeBuffer to_server_;
  std::vector<Session> sessions_;
  Channel channel_;
  Endpoint client_;
  Endpoint server_;
};

}  // namespace rpc::micro
