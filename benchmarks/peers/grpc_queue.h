// Unary calls through gRPC's completion queues, set up for speed: one spinning thread a side, and
// none of the optional filters.
#pragma once

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "benchmarks/peers/echo.h"

namespace rpc::peers {

/// Spins until the queue has an event, and returns its tag.
template <typename Tag>
Tag& next_event(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) !=
         grpc::CompletionQueue::GOT_EVENT) {
  }
  return *static_cast<Tag*>(tag);
}

/// Never returns. `await_request` asks gRPC to fill a `Call`, and `answer` finishes it.
template <typename Call>
void serve_grpc_calls(const Job& job, const Announce& announce, grpc::Service& service,
                      const std::shared_ptr<grpc::ServerCredentials>& credentials,
                      auto await_request, auto answer) {
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", credentials, &port);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) throw std::runtime_error("the gRPC server did not start");

  struct Slot {
    std::optional<Call> call;
    bool is_answered = false;
  };
  const auto reuse = [&](Slot& slot) { await_request(slot.call.emplace(), queue.get(), &slot); };
  std::vector<Slot> slots(2 * job.in_flight);
  std::ranges::for_each(slots, reuse);
  announce("127.0.0.1:" + std::to_string(port));
  for (;;) {
    // A slot's events alternate between the arrival of a request and the sending of its answer.
    Slot& slot = next_event<Slot>(*queue);
    slot.is_answered = !slot.is_answered;
    slot.is_answered ? answer(*slot.call, &slot) : reuse(slot);
  }
}

inline std::shared_ptr<grpc::Channel> open_grpc_channel(
    const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel("ipv4:" + address, credentials, arguments);
}

/// `start` begins a `Call`, which has a `status`, and `check` sees it once it has succeeded.
template <typename Call>
void drive_grpc_calls(const Job& job, Meter& meter, auto start, auto check) {
  using Slot = std::optional<Call>;
  grpc::CompletionQueue queue;
  const auto start_call = [&](Slot& slot) { start(slot.emplace(), &queue, &slot); };
  const auto await_call = [&]() -> Slot& {
    Slot& slot = next_event<Slot>(queue);
    if (!slot->status.ok()) throw std::runtime_error(slot->status.error_message());
    check(*slot);
    return slot;
  };

  std::vector<Slot> slots(job.test == Test::kRate ? job.in_flight : 1);
  std::ranges::for_each(slots, start_call);
  if (job.test == Test::kRate) {
    meter.count([&] {
      start_call(await_call());
      return 1;
    });
  } else {
    meter.time_each([&] { start_call(await_call()); });
  }
  for (std::size_t left = slots.size(); left != 0; --left) await_call();
}

}  // namespace rpc::peers
