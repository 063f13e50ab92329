// Unary calls through gRPC's asynchronous API, set up for speed: one spinning thread a side, raw
// bytes in place of Protocol Buffers, and none of the optional filters.
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/async_unary_call.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "benchmarks/peers/echo.h"

namespace rpc::peers {
namespace {

constexpr const char* kMethod = "/Echo/Echo";

/// Refers to `bytes`, and does not copy them.
grpc::ByteBuffer view_of(const std::vector<std::uint8_t>& bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

/// The tag of the next event, or null if there is none yet.
template <typename Tag>
Tag* poll_queue(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  const auto event = queue.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
  return event == grpc::CompletionQueue::GOT_EVENT ? static_cast<Tag*>(tag) : nullptr;
}

/// What protoc would generate for one raw asynchronous method.
class EchoService : public grpc::Service {
 public:
  EchoService() {
    using grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(kMethod, RpcMethod::NORMAL_RPC, nullptr));
    MarkMethodRaw(0);
  }

  using Service::RequestAsyncUnary;
};

struct ServerCall {
  grpc::ServerContext context;
  grpc::ByteBuffer request;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer{&context};
  bool is_answered = false;
};

void copy_together(const grpc::ByteBuffer& message, std::vector<std::uint8_t>& buffer) {
  std::vector<grpc::Slice> slices;
  if (message.Length() > buffer.size() || !message.Dump(&slices).ok()) {
    throw std::runtime_error("gRPC delivered a bad request");
  }
  auto next = buffer.begin();
  for (const grpc::Slice& slice : slices) next = std::copy(slice.begin(), slice.end(), next);
}

void serve_grpc(const Job& job, const Announce& announce) {
  EchoService service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) throw std::runtime_error("the gRPC server did not start");

  using Slot = std::optional<ServerCall>;
  const auto await_request = [&](Slot& slot) {
    slot.emplace();
    service.RequestAsyncUnary(0, &slot->context, &slot->request, &slot->writer, queue.get(),
                              queue.get(), &slot);
  };
  std::vector<Slot> slots(2 * job.in_flight);
  std::ranges::for_each(slots, await_request);
  std::vector<std::uint8_t> bulk(job.test == Test::kBulk ? job.bulk_bytes : 0);
  const std::vector<std::uint8_t> answer(job.message_bytes);
  announce("127.0.0.1:" + std::to_string(port));
  for (;;) {
    Slot* const slot = poll_queue<Slot>(*queue);
    if (slot == nullptr) continue;
    ServerCall& call = **slot;
    if (std::exchange(call.is_answered, true)) {
      await_request(*slot);
      continue;
    }
    if (!bulk.empty()) copy_together(call.request, bulk);
    call.writer.Finish(view_of(answer), grpc::Status::OK, slot);
  }
}

struct ClientCall {
  grpc::ClientContext context;
  grpc::ByteBuffer response;
  grpc::Status status;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
};

/// Calls as a blocking stub from protoc does.
void time_blocking_calls(const std::shared_ptr<grpc::Channel>& channel,
                         const std::vector<std::uint8_t>& request, Meter& meter) {
  using grpc::internal::RpcMethod;
  const RpcMethod method(kMethod, RpcMethod::NORMAL_RPC, channel);
  meter.time_each([&] {
    grpc::ClientContext context;
    grpc::ByteBuffer response;
    const grpc::Status status = grpc::internal::BlockingUnaryCall(channel.get(), method, &context,
                                                                  view_of(request), &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
  });
}

void drive_grpc(const Job& job, const std::string& address, Meter& meter) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::shared_ptr<grpc::Channel> channel =
      grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(), arguments);
  grpc::GenericStub stub(channel);
  grpc::CompletionQueue queue;
  const std::vector<std::uint8_t> request(
      job.test == Test::kBulk ? job.bulk_bytes : job.message_bytes, 1);
  if (job.client == "blocking") return time_blocking_calls(channel, request, meter);

  using Slot = std::optional<ClientCall>;
  const auto start_call = [&](Slot& slot) {
    slot.emplace();
    slot->reader = stub.PrepareUnaryCall(&slot->context, kMethod, view_of(request), &queue);
    slot->reader->StartCall();
    slot->reader->Finish(&slot->response, &slot->status, &slot);
  };
  const auto await_call = [&]() -> Slot& {
    Slot* slot = nullptr;
    while (slot == nullptr) slot = poll_queue<Slot>(queue);
    if (!(*slot)->status.ok()) throw std::runtime_error((*slot)->status.error_message());
    return *slot;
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

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_grpc, rpc::peers::drive_grpc});
}
