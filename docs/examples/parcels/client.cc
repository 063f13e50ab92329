#include <chrono>
#include <cstdint>
#include <iostream>
#include <optional>

#include "parcels.rpc.h"

using namespace std::chrono_literals;
using Depot = parcels::DepotRpc::Client;

absl::Status unload(const Depot& depot) {
  auto van = depot.UnloadVan({.timeout = 10s});
  if (!van.ok()) return van.status();
  for (std::uint32_t number = 1; number <= 3; ++number) {
    parcels::Parcel parcel;
    parcel.set_barcode(number);
    parcel.set_town(number == 2 ? "Leeds" : "York");
    parcel.set_grams(500 * number);
    if (!van->write_and_wait(parcel).ok()) break;
  }
  const rpc::Reply<parcels::Receipt> receipt = van->finish_and_wait();
  if (!receipt.ok()) return receipt.status();
  std::cout << "Unloaded " << receipt->parcels() << " parcels, " << receipt->grams() << " g\n";
  return absl::OkStatus();
}

absl::Status look_up(const Depot& depot) {
  parcels::Barcode barcode;
  barcode.set_number(2);
  const rpc::Reply<parcels::Parcel> parcel = depot.GetParcel(barcode, {.timeout = 10s});
  if (!parcel.ok()) return parcel.status();
  std::cout << "Parcel 2 is for " << parcel->town() << '\n';
  return absl::OkStatus();
}

absl::Status list(const Depot& depot) {
  parcels::Town town;
  town.set_name("York");
  auto found = depot.ListParcels(town, {.timeout = 10s});
  if (!found.ok()) return found.status();
  while (std::optional<parcels::Parcel> parcel = found->read_and_wait()) {
    std::cout << "York gets parcel " << parcel->barcode() << '\n';
  }
  return found->finish_and_wait().status();
}

absl::Status sort(const Depot& depot) {
  auto belt = depot.Sort({.timeout = 10s});
  if (!belt.ok()) return belt.status();
  for (const std::uint64_t number : {3, 9}) {
    parcels::Barcode barcode;
    barcode.set_number(number);
    if (!belt->write_and_wait(barcode).ok()) break;
    if (std::optional<parcels::Bay> bay = belt->read_and_wait()) {
      std::cout << "Parcel " << bay->barcode() << " goes to " << bay->name() << '\n';
    }
  }
  return belt->finish_and_wait().status();
}

int main(int argc, char** argv) {
  auto channel = rpc::Channel::create(argc > 1 ? argv[1] : "127.0.0.1:31850");
  absl::Status status = channel.status();
  for (const auto step : {unload, look_up, list, sort}) {
    if (status.ok()) status = step(Depot(*channel));
  }
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
