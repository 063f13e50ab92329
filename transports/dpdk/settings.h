// The settings of dpdk. This header needs none of DPDK's.
#pragma once

#include <array>

#include "librpc/settings.h"

namespace rpc::dpdk::setting {

inline constexpr SettingSpec kIp{
    .name = "dpdk_ip",
    .help = "The port's IPv4 address, as a.b.c.d or a.b.c.d/prefix; a host in `address` wins"};
inline constexpr SettingSpec kGateway{
    .name = "dpdk_gateway",
    .help = "The router for peers outside dpdk_ip's prefix, which is then 24 by default"};
inline constexpr SettingSpec kEalArgs{
    .name = "dpdk_eal_args", .help = "More arguments for the EAL, if this endpoint starts it"};
inline constexpr SettingSpec kQueues{
    .name = "dpdk_queues",
    .type = SettingType::kInteger,
    .default_value = "9",
    .help = "Queue pairs of a port with rte_flow: one shared, and one for each endpoint",
    .min = 1,
    .max = 129};
inline constexpr SettingSpec kDescriptors{
    .name = "dpdk_descriptors",
    .type = SettingType::kInteger,
    .help =
        "The length of each queue, rounded up to a power of two; by default 1024, or 256 on memif",
    .min = 128,
    .max = 16384};
inline constexpr SettingSpec kIsolate{
    .name = "dpdk_isolate",
    .type = SettingType::kBool,
    .help = "Leave all other traffic to the kernel; by default on if the kernel shares the port"};
inline constexpr SettingSpec kChecksum{
    .name = "dpdk_checksum",
    .help =
        "Who computes and checks UDP checksums; by default the device if it can, and on memif "
        "nobody",
    .choices = "offload|software|none"};
inline constexpr SettingSpec kZeroCopyBytes{
    .name = "dpdk_zero_copy_bytes",
    .type = SettingType::kInteger,
    .default_value = "1024",
    .help = "The smallest fragment that is sent from its msgbuf where that pays; 0 for none",
    .max = 65535};
inline constexpr SettingSpec kRxInterrupts{
    .name = "dpdk_rx_interrupts",
    .type = SettingType::kBool,
    .default_value = "on",
    .help = "Sleep on receive interrupts where the device has them"};
inline constexpr SettingSpec kMaxSleepUs{
    .name = "dpdk_max_sleep_us",
    .type = SettingType::kInteger,
    .default_value = "4000",
    .help = "The longest that an idle endpoint without interrupts sleeps between polls",
    .min = 20,
    .max = 1e6};
inline constexpr SettingSpec kLinkWaitMs{.name = "dpdk_link_wait_ms",
                                         .type = SettingType::kInteger,
                                         .default_value = "10000",
                                         .help = "How long opening a port waits for its link",
                                         .max = 600000};

inline constexpr std::array kAll = {kIp,           kGateway,    kEalArgs,   kQueues,
                                    kDescriptors,  kIsolate,    kChecksum,  kZeroCopyBytes,
                                    kRxInterrupts, kMaxSleepUs, kLinkWaitMs};

}  // namespace rpc::dpdk::setting
