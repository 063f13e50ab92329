#include <cstdint>
#include <iostream>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "parcels.rpc.h"

using parcels::Barcode;
using parcels::Bay;
using parcels::Parcel;
using parcels::Receipt;
using parcels::Town;

class Depot final : public parcels::DepotRpc::Service {
 public:
  absl::StatusOr<Parcel> GetParcel(const Barcode& barcode, rpc::Request& /*request*/) override {
    if (std::optional<Parcel> parcel = find(barcode)) return *parcel;
    return absl::NotFoundError("no parcel has the barcode " + std::to_string(barcode.number()));
  }

  absl::Status ListParcels(const Town& town, rpc::ProtobufWriter<Parcel> stream,
                           rpc::Request& /*request*/) override {
    for (const Parcel& parcel : bound_for(town)) {
      if (absl::Status status = stream.write_and_wait(parcel); !status.ok()) return status;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Receipt> UnloadVan(rpc::ProtobufReader<Parcel> stream,
                                    rpc::Request& /*request*/) override {
    Receipt receipt;
    while (std::optional<Parcel> parcel = stream.read_and_wait()) {
      store(*parcel);
      receipt.set_parcels(receipt.parcels() + 1);
      receipt.set_grams(receipt.grams() + parcel->grams());
    }
    // A stream that failed has delivered only part of the load.
    if (!stream.status().ok()) return stream.status();
    return receipt;
  }

  absl::Status Sort(rpc::ProtobufStream<Barcode, Bay> stream, rpc::Request& /*request*/) override {
    while (std::optional<Barcode> barcode = stream.read_and_wait()) {
      const std::optional<Parcel> parcel = find(*barcode);
      Bay bay;
      bay.set_barcode(barcode->number());
      bay.set_name(parcel ? parcel->town() : "lost property");
      if (absl::Status status = stream.write_and_wait(bay); !status.ok()) return status;
    }
    return stream.status();
  }

 private:
  void store(const Parcel& parcel) {
    const std::lock_guard lock(mutex_);
    parcels_[parcel.barcode()] = parcel;
  }

  std::optional<Parcel> find(const Barcode& barcode) {
    const std::lock_guard lock(mutex_);
    const auto found = parcels_.find(barcode.number());
    return found != parcels_.end() ? std::optional(found->second) : std::nullopt;
  }

  // A copy, so that the lock is not held while a slow client reads.
  std::vector<Parcel> bound_for(const Town& town) {
    const std::lock_guard lock(mutex_);
    std::vector<Parcel> found;
    for (const auto& [barcode, parcel] : parcels_) {
      if (parcel.town() == town.name()) found.push_back(parcel);
    }
    return found;
  }

  std::mutex mutex_;
  std::map<std::uint64_t, Parcel> parcels_;
};

int main(int argc, char** argv) {
  rpc::ServerOptions options;
  if (argc > 1) options.address = argv[1];
  Depot depot;
  auto server = rpc::Server::create(options);
  if (server.ok()) rpc::serve(*server, depot);
  if (const absl::Status status = server.ok() ? server->start() : server.status(); !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::cout << "Listening on " << server->address() << '\n' << std::flush;
  server->wait();
}
