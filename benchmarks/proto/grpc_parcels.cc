// Depot.GetParcel through gRPC's generated asynchronous code, with mutual TLS. It is set up for
// speed: one spinning thread a side, and none of the optional filters.
#include <grpcpp/grpcpp.h>

#include <fstream>
#include <iterator>
#include <memory>
#include <string>

#include "benchmarks/peers/echo.h"
#include "benchmarks/peers/grpc_queue.h"
#include "benchmarks/proto/parcels.h"
#include "parcels.grpc.pb.h"

namespace rpc::peers {
namespace {

std::string read_file(const char* path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator(file), {}};
}

struct ServerCall {
  grpc::ServerContext context;
  parcels::Barcode barcode;
  grpc::ServerAsyncResponseWriter<parcels::Parcel> writer{&context};
};

void serve_parcels(const Job& job, const Announce& announce) {
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = read_file(kCertificateFile);
  tls.pem_key_cert_pairs = {{read_file(kPrivateKeyFile), tls.pem_root_certs}};
  parcels::Depot::WithAsyncMethod_GetParcel<parcels::Depot::Service> service;
  serve_grpc_calls<ServerCall>(
      job, announce, service, grpc::SslServerCredentials(tls),
      [&](ServerCall& call, grpc::ServerCompletionQueue* queue, void* tag) {
        service.RequestGetParcel(&call.context, &call.barcode, &call.writer, queue, queue, tag);
      },
      [](ServerCall& call, void* tag) {
        call.writer.Finish(find_parcel(call.barcode), grpc::Status::OK, tag);
      });
}

struct ClientCall {
  grpc::ClientContext context;
  parcels::Parcel parcel;
  grpc::Status status;
  std::unique_ptr<grpc::ClientAsyncResponseReader<parcels::Parcel>> reader;
};

void drive_parcels(const Job& job, const std::string& address, Meter& meter) {
  const std::string certificate = read_file(kCertificateFile);
  parcels::Depot::Stub stub(open_grpc_channel(
      address, grpc::SslCredentials({certificate, read_file(kPrivateKeyFile), certificate})));
  const parcels::Barcode barcode = make_barcode();
  drive_grpc_calls<ClientCall>(
      job, meter,
      [&](ClientCall& call, grpc::CompletionQueue* queue, void* tag) {
        call.reader = stub.AsyncGetParcel(&call.context, barcode, queue);
        call.reader->Finish(&call.parcel, &call.status, tag);
      },
      [&](const ClientCall& call) { check_parcel(call.parcel, barcode); });
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_parcels, rpc::peers::drive_parcels});
}
