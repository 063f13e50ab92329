// The work of one GetParcel call, which is the same on gRPC and on librpc.
#pragma once

#include <stdexcept>

#include "parcels.pb.h"

namespace rpc::peers {

inline constexpr const char* kCertificateFile = RPC_CREDENTIALS ".crt";
inline constexpr const char* kPrivateKeyFile = RPC_CREDENTIALS ".key";

inline parcels::Barcode make_barcode() {
  parcels::Barcode barcode;
  barcode.set_number(5'012'345'678'900);
  return barcode;
}

inline parcels::Parcel find_parcel(const parcels::Barcode& barcode) {
  parcels::Parcel parcel;
  parcel.set_barcode(barcode.number());
  parcel.set_town("Newcastle upon Tyne");
  parcel.set_grams(1500);
  return parcel;
}

inline void check_parcel(const parcels::Parcel& parcel, const parcels::Barcode& barcode) {
  if (parcel.barcode() != barcode.number()) throw std::runtime_error("a wrong parcel came back");
}

}  // namespace rpc::peers
