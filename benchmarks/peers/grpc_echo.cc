// An echo on gRPC, with raw bytes in place of Protocol Buffers.
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/async_unary_call.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

#include "benchmarks/peers/echo.h"
#include "benchmarks/peers/grpc_queue.h"

namespace rpc::peers {
namespace {

constexpr const char* kMethod = "/Echo/Echo";

/// Refers to `bytes`, and does not copy them.
grpc::ByteBuffer view_of(const std::vector<std::uint8_t>& bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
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
  std::vector<std::uint8_t> bulk(job.test == Test::kBulk ? job.bulk_bytes : 0);
  const std::vector<std::uint8_t> answer(job.message_bytes);
  serve_grpc_calls<ServerCall>(
      job, announce, service, grpc::InsecureServerCredentials(),
      [&](ServerCall& call, grpc::ServerCompletionQueue* queue, void* tag) {
        service.RequestAsyncUnary(0, &call.context, &call.request, &call.writer, queue, queue, tag);
      },
      [&](ServerCall& call, void* tag) {
        if (!bulk.empty()) copy_together(call.request, bulk);
        call.writer.Finish(view_of(answer), grpc::Status::OK, tag);
      });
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
  const std::shared_ptr<grpc::Channel> channel =
      open_grpc_channel(address, grpc::InsecureChannelCredentials());
  const std::vector<std::uint8_t> request(
      job.test == Test::kBulk ? job.bulk_bytes : job.message_bytes, 1);
  if (job.client == "blocking") return time_blocking_calls(channel, request, meter);

  grpc::GenericStub stub(channel);
  drive_grpc_calls<ClientCall>(
      job, meter,
      [&](ClientCall& call, grpc::CompletionQueue* queue, void* tag) {
        call.reader = stub.PrepareUnaryCall(&call.context, kMethod, view_of(request), queue);
        call.reader->StartCall();
        call.reader->Finish(&call.response, &call.status, tag);
      },
      [](const ClientCall& /*call*/) {});
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_grpc, rpc::peers::drive_grpc});
}
