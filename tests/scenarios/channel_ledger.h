// The judge of the channel scenarios: it knows what each call was promised, and what it got.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "librpc/rpc.h"
#include "tests/scenarios/cargo.h"
#include "tests/scenarios/stage.h"
#include "tests/support/datagrams.h"

namespace rpc::test::scenarios {

struct ChannelCallEntry {
  /// The request starts with its number.
  Buffer request() const { return joined(encode(number), pattern(request_bytes, number)); }
  Buffer response() const { return pattern(response_bytes, ~number); }

  std::uint64_t number = 0;
  bool is_idempotent = false;
  std::size_t request_bytes = 0;
  std::size_t response_bytes = 0;
  /// It is sent both ways.
  Metadata metadata = {};
  /// One piece or none, which is lent until the call ends.
  Destination response_buffer = {};
  Cargo cargo = {};
  std::uint32_t most_runs = 1;
  std::optional<Time> deadline = {};
  bool may_be_cancelled = false;
  /// Nothing is wrong when it is made, nor afterwards.
  bool must_succeed = false;

  CallId id = {};
  std::uint32_t runs = 0;
  std::optional<Execution> reported = {};
};

class ChannelLedger {
 public:
  explicit ChannelLedger(Stage& stage) : stage_(stage) {}

  ChannelCallEntry& add(ChannelCallEntry call) {
    call.number = calls_.size();
    ++pending_;
    return calls_.emplace_back(std::move(call));
  }
  std::size_t pending() const { return pending_; }

  ChannelCallEntry& identify(Bytes payload, const Metadata& metadata) {
    ChannelCallEntry& call = calls_.at(decode<std::uint64_t>(payload));
    require(call, same_bytes(payload, call.request()) && metadata == call.metadata,
            "came with the wrong request");
    return call;
  }

  /// For a handler that will not reject the request.
  void on_run(ChannelCallEntry& call) {
    stage_.note("call ", call.number, " runs");
    require(call, ++call.runs <= call.most_runs, "ran too often");
    require(call, call.reported != Execution::kNotExecuted, "ran after it was said not to have");
    if (call.runs > 1) stage_.count("ran again");
  }

  void on_refusal(ChannelCallEntry& call) {
    require(call, !call.must_succeed, "was refused");
    stage_.count("refused");
    call.response_buffer = {};
    end(call, Execution::kNotExecuted);
  }

  void on_end(ChannelCallEntry& call, const Response& response, Time now) {
    stage_.note("call ", call.number, " ends: ", to_string(response.execution()), ", ",
                response.status().ToString());
    stage_.count(to_string(response.cause()));
    stage_.count(to_string(response.execution()));
    end(call, response.execution());
    // A timer's tick, and the passes of a busy loop.
    constexpr Duration kSlack = 1ms;
    require(call, !call.deadline || now <= *call.deadline + kSlack, "ended after its deadline");
    require(call, response.ok() || !call.must_succeed, "failed with nothing wrong");
    require(call, response.cause() != Cause::kCancelled || call.may_be_cancelled,
            "was cancelled by nobody");
    const bool is_answered = response.ok() || (response.cause() == Cause::kMessageTooLarge &&
                                               response.execution() == Execution::kExecuted);
    call.cargo.check_response(response, is_answered);
    if (is_answered) {
      require(
          call,
          same_bytes(response.payload(), call.response()) && response.metadata() == call.metadata,
          "got the wrong response");
    }
    if (response.ok() && call.response_bytes != 0 && !call.response_buffer.empty()) {
      require(call, response.payload().data() == call.response_buffer.pieces()[0].data(),
              "did not get its response in its buffer");
    } else if (is_answered && call.response_buffer.size() + 1 == call.response_bytes) {
      stage_.count("too small a buffer");
    }
    call.response_buffer = {};
  }

 private:
  void require(const ChannelCallEntry& call, bool holds, const char* otherwise) {
    stage_.require(holds, "call ", call.number, " ", otherwise);
  }

  void end(ChannelCallEntry& call, Execution execution) {
    require(call, !call.reported, "ended twice");
    require(call, execution != Execution::kNotExecuted || call.runs == 0,
            "ran, but was said not to have");
    require(call, execution != Execution::kExecuted || call.runs != 0,
            "was said to have run, but did not");
    call.reported = execution;
    --pending_;
  }

  Stage& stage_;
  std::deque<ChannelCallEntry> calls_;
  std::size_t pending_ = 0;
};

}  // namespace rpc::test::scenarios
