// The settings of the core library. Transports and controllers declare their own.
#pragma once

#include <array>

#include "lib/congestion/algorithms.h"
#include "librpc/settings.h"
#include "librpc/transport.h"

namespace rpc::detail::setting {

constexpr double kGiB = 1 << 30;

constexpr SettingSpec integer(std::string_view name, std::string_view default_value, double min,
                              double max, std::string_view help) {
  return {name, SettingType::kInteger, default_value, help, min, max};
}

inline constexpr SettingSpec kAddress{
    .name = "address",
    .help =
        "Where to listen, as [transport://]host:port; by default nowhere, until the program "
        "asks for the address"};
inline constexpr SettingSpec kTransport{
    .name = "transport",
    .help = "The transport of an address with no scheme; by default the build's RPC_TRANSPORT"};
inline constexpr SettingSpec kCc{.name = "cc",
                                 .default_value = kDefaultCongestionAlgorithm,
                                 .help = "The congestion controller"};
inline constexpr SettingSpec kPacking{.name = "packing",
                                      .type = SettingType::kBool,
                                      .default_value = "on",
                                      .help = "Let small messages of one session share a datagram"};

inline constexpr SettingSpec kSecurity{
    .name = "security",
    .default_value = "auto",
    .help =
        "How peers are authenticated; auto uses the credentials given, and with none talks "
        "only to this host",
    .choices = "auto|none|psk|certificate"};
inline constexpr SettingSpec kKeyFile{
    .name = "key_file", .help = "For psk: the cluster's keys, one to a line, of 64 hex digits"};
inline constexpr SettingSpec kCertificateFile{
    .name = "certificate_file",
    .help = "For certificate: this endpoint's certificate and then its chain, in PEM"};
inline constexpr SettingSpec kPrivateKeyFile{
    .name = "private_key_file", .help = "For certificate: that certificate's private key, in PEM"};
inline constexpr SettingSpec kCaFile{
    .name = "ca_file", .help = "For certificate: the authorities that sign for peers, in PEM"};
inline constexpr SettingSpec kServerName{
    .name = "server_name",
    .help = "For certificate: the name that a server must prove; by default its address's host"};

inline constexpr SettingSpec kSpinUs =
    integer("spin_us", "200", 0, 1e7, "How long an idle loop spins before it sleeps");
inline constexpr SettingSpec kWorkers =
    integer("workers", "4", 1, 4096, "Threads for worker handlers, started with the first of them");

inline constexpr SettingSpec kPeerTimeoutMs =
    integer("peer_timeout_ms", "5000", 10, 3.6e6,
            "The silence after which a peer with calls under way counts as dead");
inline constexpr SettingSpec kIdleTimeoutMs =
    integer("idle_timeout_ms", "", 10, 8.64e7,
            "The same for an idle session; by default 60 times peer_timeout_ms");
inline constexpr SettingSpec kMinProbeTimeoutUs =
    integer("min_probe_timeout_us", "50", 10, 1e6,
            "The least wait for an acknowledgement before probing for loss");

inline constexpr SettingSpec kMaxMessageBytes =
    integer("max_message_bytes", "67108864", 0, kGiB, "The largest request or response");
inline constexpr SettingSpec kSlots =
    integer("slots", "1024", 1, 32768, "Calls under way on a session in each direction; more wait");
inline constexpr SettingSpec kReceiveWindowBytes =
    integer("receive_window_bytes", "", 1024, kGiB,
            "Bytes that may be in flight to this endpoint from one peer, and for all large "
            "messages together; by default from the link's speed and the receive queue");
inline constexpr SettingSpec kUnscheduledBytes =
    integer("unscheduled_bytes", "", 0, kGiB,
            "How much of a large message a peer may send before its first grant; by default an "
            "eighth of receive_window_bytes");
inline constexpr SettingSpec kReceiveBudgetBytes =
    integer("receive_budget_bytes", "", 0, 1024 * kGiB,
            "The total size of the large messages being received; by default twice "
            "max_message_bytes, and at least 256 MiB");
inline constexpr SettingSpec kStallEvictionMs =
    integer("stall_eviction_ms", "100", 1, 3.6e6,
            "How long a stalled large message keeps its budget while others wait");
inline constexpr SettingSpec kStreamWindowBytes =
    integer("stream_window_bytes", "262144", 16384, kGiB,
            "How far a stream's writer may get ahead of its reader here, and of the network");

inline constexpr SettingSpec kMemoryLimitBytes =
    integer("memory_limit_bytes", "", 4 << 20, 65536 * kGiB,
            "The most that the msgbuf pool maps; by default four times receive_budget_bytes, and "
            "at least 4 GiB");
inline constexpr SettingSpec kHugepages{
    .name = "hugepages",
    .type = SettingType::kBool,
    .default_value = "on",
    .help = "Put msgbufs on reserved hugepages if there are any, or else ask for transparent ones"};
inline constexpr SettingSpec kNumaNode =
    integer("numa_node", "", -1, 63,
            "The preferred node of the msgbuf pool, or -1 for any; by default the device's");

inline constexpr SettingSpec kMaxSessions =
    integer("max_sessions", "1000000", 1, 16e6, "Sessions of this endpoint, made and accepted");
inline constexpr SettingSpec kMaxPendingCalls =
    integer("max_pending_calls", "1000000", 1, 1e9, "Calls of this endpoint that have not ended");
inline constexpr SettingSpec kMaxPendingRequests = integer(
    "max_pending_requests", "262144", 1, 1e9, "Requests that handlers have not yet answered");
inline constexpr SettingSpec kMaxInboundSlots =
    integer("max_inbound_slots", "2000000", 0, 1e9,
            "Slots that peers use, beyond each session's first; more calls wait at their callers");
inline constexpr SettingSpec kMaxPeerBacklogBytes = integer(
    "max_peer_backlog_bytes", "33554432", 0, 1024 * kGiB,
    "Send buffers that may wait for one peer's acknowledgements before its packets are declined");
inline constexpr SettingSpec kMaxPostedTasks = integer(
    "max_posted_tasks", "65536", 1, 1e9, "Calls and tasks from other threads waiting for the loop");

inline constexpr SettingSpec kDropProb{.name = "drop_prob",
                                       .type = SettingType::kReal,
                                       .default_value = "0",
                                       .help = "The fraction of outgoing datagrams to discard",
                                       .max = 1};
inline constexpr SettingSpec kSeed = {.name = "seed",
                                      .type = SettingType::kInteger,
                                      .default_value = "1",
                                      .help = "Seeds drop_prob and timer jitter, but no secret"};

inline constexpr std::array kCore = {kAddress,
                                     kTransport,
                                     kDeviceSetting,
                                     kMtuSetting,
                                     kSecurity,
                                     kKeyFile,
                                     kCertificateFile,
                                     kPrivateKeyFile,
                                     kCaFile,
                                     kServerName,
                                     kCc,
                                     kPacking,
                                     kWaitSetting,
                                     kSpinUs,
                                     kWorkers,
                                     kPeerTimeoutMs,
                                     kIdleTimeoutMs,
                                     kMinProbeTimeoutUs,
                                     kMaxMessageBytes,
                                     kSlots,
                                     kReceiveWindowBytes,
                                     kUnscheduledBytes,
                                     kReceiveBudgetBytes,
                                     kStallEvictionMs,
                                     kStreamWindowBytes,
                                     kMemoryLimitBytes,
                                     kHugepages,
                                     kNumaNode,
                                     kMaxSessions,
                                     kMaxPendingCalls,
                                     kMaxPendingRequests,
                                     kMaxInboundSlots,
                                     kMaxPeerBacklogBytes,
                                     kMaxPostedTasks,
                                     kDropProb,
                                     kSeed};

}  // namespace rpc::detail::setting
