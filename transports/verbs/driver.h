// The drivers for transports/drivers.cc, declared without any verbs header.
#pragma once

#include "librpc/transport.h"

namespace rpc::verbs {

TransportDriver roce_driver();
TransportDriver infiniband_driver();

}  // namespace rpc::verbs
