// The settings of the `udp` transport.
#pragma once

#include <array>

#include "librpc/settings.h"

namespace rpc::udp {

inline constexpr SettingSpec kGso{
    .name = "udp_gso",
    .type = SettingType::kBool,
    .help = "Hand the kernel runs of datagrams as one; by default on where it can"};
inline constexpr SettingSpec kGro{
    .name = "udp_gro",
    .type = SettingType::kBool,
    .help = "Take runs of datagrams from the kernel as one; by default on where it can"};
inline constexpr SettingSpec kEcn{
    .name = "udp_ecn",
    .type = SettingType::kBool,
    .help = "Send ECT(0) and report CE marks; by default on where it can"};
inline constexpr SettingSpec kDscp{.name = "udp_dscp",
                                   .type = SettingType::kInteger,
                                   .default_value = "0",
                                   .help = "The DSCP of outgoing packets",
                                   .max = 63};
inline constexpr SettingSpec kTimestamps{
    .name = "udp_timestamps",
    .type = SettingType::kBool,
    .help = "Have the kernel note when each datagram arrives; by default on unless wait is spin"};
inline constexpr SettingSpec kBufferBytes{
    .name = "udp_buffer_bytes",
    .type = SettingType::kInteger,
    .default_value = "8388608",
    .help = "The socket buffers to ask for; net.core.rmem_max and wmem_max cap them",
    .min = 4096,
    .max = 1 << 29};
inline constexpr SettingSpec kBusyPollUs{
    .name = "udp_busy_poll_us",
    .type = SettingType::kInteger,
    .help = "How long the kernel polls the NIC for this socket; by default net.core.busy_read",
    .max = 1e6};

inline constexpr std::array kSettings = {kGso,        kGro,         kEcn,       kDscp,
                                         kTimestamps, kBufferBytes, kBusyPollUs};

}  // namespace rpc::udp
