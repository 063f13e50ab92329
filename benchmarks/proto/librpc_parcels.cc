// Depot.GetParcel through the code of protoc-gen-librpc, with mutual X.509.
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <utility>

#include "benchmarks/peers/echo.h"
#include "benchmarks/proto/parcels.h"
#include "parcels.rpc.h"

namespace rpc::peers {
namespace {

constexpr CallOptions kOptions{.timeout = std::chrono::seconds(5)};

template <typename T>
T checked(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

Options encrypted(const Job& job) {
  return {.transport = job.transport,
          .wait = "spin",
          .security = "certificate",
          .certificate_file = kCertificateFile,
          .private_key_file = kPrivateKeyFile,
          .ca_file = kCertificateFile};
}

struct Depot final : parcels::DepotRpc::Service {
  absl::StatusOr<parcels::Parcel> GetParcel(const parcels::Barcode& barcode,
                                            Request& /*request*/) override {
    return find_parcel(barcode);
  }
};

void serve_parcels(const Job& job, const Announce& announce) {
  Depot depot;
  Server server = checked(Server::create({.address = "127.0.0.1:0", .endpoint = encrypted(job)}));
  serve(server, depot);
  if (const absl::Status status = server.start(); !status.ok()) {
    throw std::runtime_error(status.ToString());
  }
  announce(server.address());
  server.wait();
}

void drive_parcels(const Job& job, const std::string& address, Meter& meter) {
  std::size_t completed = 0;
  const parcels::Barcode barcode = make_barcode();
  Endpoint endpoint = checked(Endpoint::create(encrypted(job)));
  const parcels::DepotRpc::Client depot(checked(Channel::create(endpoint, address)));
  if (job.test != Test::kRate) {
    return meter.time_each(
        [&] { check_parcel(checked(depot.GetParcel(barcode, kOptions)), barcode); });
  }

  // Each response starts the next call.
  const auto start_call = [&](const auto& self) -> void {
    checked(depot.GetParcel(barcode, kOptions, [&self, &completed, &barcode](auto parcel) {
      if (parcel.cause() == Cause::kShuttingDown) return;
      check_parcel(checked(std::move(parcel)), barcode);
      ++completed;
      self(self);
    }));
  };
  for (std::size_t call = 0; call < job.in_flight; ++call) start_call(start_call);
  meter.count([&] {
    endpoint.poll();
    return std::exchange(completed, 0);
  });
  // The callbacks that are left must run while `start_call` exists.
  const Endpoint ended = std::move(endpoint);
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_parcels, rpc::peers::drive_parcels});
}
