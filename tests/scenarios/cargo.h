// What a call of a scenario carries beside its payloads: bodies, and a stream.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "librpc/rpc.h"
#include "tests/scenarios/stage.h"

namespace rpc::test::scenarios {

/// It plays both sides' parts, and checks what each gets. It must not move once its call starts.
class Cargo {
 public:
  /// A payload that precedes a body is cut to this, which is two packets or more.
  static constexpr std::size_t kMostHeaderBytes = 5000;

  /// Carries nothing.
  Cargo() = default;
  Cargo(Stage& stage, absl::FunctionRef<std::size_t()> any_body_size);

  bool empty() const { return stage_ == nullptr; }
  bool has_stream() const { return has_stream_; }

  // These are for the caller.

  /// As `call`. A stream has no id, and its caller does not pause beyond `deadline`.
  template <typename Target, typename Method>
  absl::StatusOr<CallId> start(const Target& target, Method method, Bytes payload,
                               CallOptions options, Time deadline, Callback on_done) {
    const Body body = lend_body(request_bytes_, seed_);
    const Destination destination = stage_->memory.destination(response_room_, piece_bytes_);
    options.body = &body;
    options.response_body = &destination;
    if (!has_stream_) return target.call(method, payload, options, std::move(on_done));
    const absl::StatusOr<ClientStream> stream = target.open_stream(method, payload, options);
    if (!stream.ok()) return stream.status();
    run_caller(*stream, deadline, std::move(on_done));
    return CallId();
  }

  void cancel_stream() const {
    if (stream_) stream_->cancel();
  }

  /// Whether its own sizes, or its callee's choice of a place, can fail the call in this way.
  bool explains(Cause cause, Execution execution) const;
  /// `is_answered` says that the handler's answer came, even if it did not fit.
  void check_response(const Response& response, bool is_answered) const;

  // These are for the callee.

  absl::StatusOr<Destination> place(const IncomingBody& body) const;
  /// Checks the request's body, and sets the response's.
  void take_request(Request& request) const;
  /// Runs `answer` when it has written all, and mostly not before it has read all.
  void run_callee(const Stream& stream, absl::AnyInvocable<void()> answer) const;

 private:
  enum class Placement : std::uint8_t { kPool, kPlaced, kTooSmall, kRefused };

  Body lend_body(std::size_t size, std::uint64_t seed) const;
  void run_caller(const ClientStream& stream, Time deadline, Callback on_done);
  bool is_response_too_large() const {
    return response_room_ != 0 && response_room_ < response_bytes_;
  }

  Stage* stage_ = nullptr;
  std::uint64_t seed_ = 0;
  std::size_t request_bytes_ = 0;
  std::size_t response_bytes_ = 0;
  /// 0 leaves the response's body to the pool.
  std::size_t response_room_ = 0;
  std::size_t piece_bytes_ = 0;
  Placement placement_ = Placement::kPool;

  bool has_stream_ = false;
  /// The sizes of the messages that each side writes.
  std::vector<std::size_t> uploads_;
  std::vector<std::size_t> downloads_;
  std::size_t downloads_read_ = 0;
  /// The caller's side, until the call has ended.
  std::optional<ClientStream> stream_;
};

}  // namespace rpc::test::scenarios
