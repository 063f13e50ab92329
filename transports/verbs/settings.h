// The settings of roce and infiniband.
#pragma once

#include <array>

#include "librpc/direct_transfer.h"
#include "librpc/settings.h"

namespace rpc::verbs::setting {

constexpr SettingSpec number(std::string_view name, std::string_view default_value, double min,
                             double max, std::string_view help) {
  return {name, SettingType::kInteger, default_value, help, min, max};
}

inline constexpr SettingSpec kPort =
    number("verbs_port", "", 1, 255, "The port of the verbs device; by default an active one");
inline constexpr SettingSpec kGidIndex =
    number("verbs_gid_index", "", 0, 255,
           "The GID to use; by default that of the listening address, or else RoCE v2 over IPv4");
inline constexpr SettingSpec kPkey{
    .name = "verbs_pkey",
    .help = "The partition key, such as 0x8001; by default one of which the port is a full member"};
inline constexpr SettingSpec kQkey{.name = "verbs_qkey",
                                   .default_value = "0x4c525043",
                                   .help = "The Q_Key, which peers must share"};
inline constexpr SettingSpec kServiceLevel =
    number("verbs_service_level", "0", 0, 15,
           "The InfiniBand service level; on RoCE, the VLAN priority from 0 to 7");
inline constexpr SettingSpec kTrafficClass = number(
    "verbs_traffic_class", "0", 0, 255, "The GRH's traffic class; on RoCE v2, four times the DSCP");
inline constexpr SettingSpec kGrh{
    .name = "verbs_grh",
    .type = SettingType::kBool,
    .help = "Address InfiniBand packets by GID as well as LID; by default if the port requires it"};
inline constexpr SettingSpec kEcn{.name = "verbs_ecn",
                                  .type = SettingType::kBool,
                                  .help = "Send ECT and report CE; by default on RoCE v2"};
inline constexpr SettingSpec kExtendedCalls{
    .name = "verbs_extended_calls",
    .type = SettingType::kBool,
    .default_value = "on",
    .help = "Use the ibv_wr_* calls and extended polling on providers that they suit"};
inline constexpr SettingSpec kSendQueuePackets = number(
    "verbs_send_queue_packets", "", 16, 32768, "The depth of the send queue; by default 256");
inline constexpr SettingSpec kReceiveQueuePackets =
    number("verbs_receive_queue_packets", "", 256, 32768,
           "The depth of the receive queue; by default 2048, or 512 under a low memlock limit");
inline constexpr SettingSpec kInlineBytes =
    number("verbs_inline_bytes", "", 0, 1024,
           "The largest datagram to write into its work request; by default up to 188");
inline constexpr SettingSpec kZeroCopyBytes =
    number("verbs_zero_copy_bytes", "512", 1, 65535,
           "The smallest fragment that the device reads straight from its msgbuf");
inline constexpr SettingSpec kMaxPeerHosts =
    number("verbs_max_peer_hosts", "", 2, 1e6,
           "How many address handles to keep; by default 16384. More peers work, more slowly");
inline constexpr SettingSpec kMaxReliablePairs =
    number("verbs_max_reliable_pairs", "256", 1, 65536,
           "How many RC queue pairs to keep for large messages; a peer takes one each way");

inline constexpr std::array kAll = {kPort,
                                    kGidIndex,
                                    kPkey,
                                    kQkey,
                                    kServiceLevel,
                                    kTrafficClass,
                                    kGrh,
                                    kEcn,
                                    kExtendedCalls,
                                    kSendQueuePackets,
                                    kReceiveQueuePackets,
                                    kInlineBytes,
                                    kZeroCopyBytes,
                                    kMaxPeerHosts,
                                    kMaxReliablePairs,
                                    kDirectTransferSetting};

}  // namespace rpc::verbs::setting
