#include "transports/verbs/direct_transfers.h"

#include <algorithm>
#include <bit>
#include <random>
#include <utility>

#include "lib/base/bytes.h"
#include "transports/verbs/reader_queue_pair.h"
#include "transports/verbs/sender_queue_pair.h"

namespace rpc::verbs {
namespace {

// Enough to keep a link full with small pieces, and the most that ConnectX takes.
constexpr int kMaxReadsAtOnce = 16;

Generation random_generation() {
  std::random_device source;
  return std::uniform_int_distribution<Generation>()(source);
}

}  // namespace

std::string VerbsDirect::unavailable_reason(const DirectConfig& config, const Port& port) {
  const ibv_device_attr& device = port.device_attributes;
  if (config.min_bytes == 0) return "direct_transfer_bytes is 0";
  if (device.max_qp_rd_atom <= 0 || device.max_qp_init_rd_atom <= 0 ||
      port.attributes.max_msg_sz == 0) {
    return "the device has no RDMA READ";
  }
  constexpr unsigned kType2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return (device.device_cap_flags & kType2) == 0 ? "the device has no type 2 memory windows" : "";
}

VerbsDirect::VerbsDirect(const DirectConfig& config, std::function<void()> report_progress)
    : config_(config), next_generation_(random_generation()) {
  context_.report_progress = std::move(report_progress);
}

void VerbsDirect::start(const Device& device, const PortChoice& choice,
                        const QueuePair& datagrams) {
  const ibv_device_attr& limits = choice.port.device_attributes;
  context_.port = {
      .device = &device,
      .channel = datagrams.channel(),
      .path = datagrams.path(),
      .pkey_index = choice.pkey_index,
      // An `ibv_mtu` of n stands for 128 << n bytes.
      .mtu = static_cast<ibv_mtu>(std::bit_width(config_.mtu_bytes / 256)),
      .max_reads = static_cast<std::uint8_t>(
          std::min({kMaxReadsAtOnce, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom})),
      .max_read_bytes = choice.port.attributes.max_msg_sz,
      // Soft-RoCE checks a READ against the window's region, and not against the window.
      .checks_window_bounds = !choice.port.is_soft_roce()};
}

void VerbsDirect::stop() {
  for (const auto& [key, entry] : pairs_) entry.pair->close();
  pairs_.clear();
  context_.port = {};
  next_sweep_ = kNever;
}

bool VerbsDirect::suits(const Route& /*route*/, std::span<const MemoryPiece> pieces,
                        std::size_t size, bool /*is_body*/) {
  const auto is_read_only = [this](const MemoryPiece& piece) {
    return piece.key && context_.read_only_keys.contains(*piece.key);
  };
  return size >= config_.min_bytes && size / pieces.size() >= min_piece_bytes() &&
         std::ranges::none_of(pieces, is_read_only);
}

std::unique_ptr<DirectRead> VerbsDirect::prepare_read(const Route& route, Time now) {
  const Key key = key_of(route, Role::kReader);
  std::shared_ptr<ReaderQueuePair> pair = find<ReaderQueuePair>(key, now);
  if (pair == nullptr) pair = create<ReaderQueuePair>(key, now);
  return pair != nullptr ? ReaderQueuePair::prepare_read(std::move(pair), min_piece_bytes())
                         : nullptr;
}

std::unique_ptr<Exposure> VerbsDirect::expose(const Route& route, Bytes request,
                                              std::span<const MemoryPiece> pieces, BodyHold hold,
                                              std::size_t max_offer_bytes, Time now) {
  if (request.size() != sizeof(ReadRequest)) return nullptr;
  const auto reader = detail::load<ReadRequest>(request.data());
  if (!is_valid_qp_number(reader.qp_number) || !is_valid_mtu(reader.mtu)) return nullptr;
  const Key key = key_of(route, Role::kSender);
  std::shared_ptr<SenderQueuePair> pair = find<SenderQueuePair>(key, now);
  // A delayed request from a destroyed queue pair must not replace the connection to its successor.
  if (pair != nullptr && precedes(reader.generation, pair->reader())) return nullptr;
  if (pair == nullptr || pair->reader() != reader.generation) {
    pair = create<SenderQueuePair>(key, now, reader);
  }
  if (pair == nullptr) return nullptr;
  return SenderQueuePair::expose(std::move(pair), pieces, std::move(hold), max_offer_bytes);
}

VerbsDirect::Key VerbsDirect::key_of(const Route& route, Role role) {
  const auto peer = route.as<Peer>();
  return {peer.host, peer.qp_number, role};
}

template <typename Pair>
std::shared_ptr<Pair> VerbsDirect::find(const Key& key, Time now) {
  const auto found = pairs_.find(key);
  if (found == pairs_.end() || !found->second.pair->is_open()) return nullptr;
  Entry& entry = found->second;
  entry.last_use = now;
  if (!entry.pair->is_busy()) entry.pair->note_activity();
  return std::static_pointer_cast<Pair>(entry.pair);
}

template <typename Pair, typename... Arguments>
std::shared_ptr<Pair> VerbsDirect::create(const Key& key, Time now, const Arguments&... arguments) {
  remove(key);
  if (context_.port.device == nullptr || !make_room()) return nullptr;
  auto pair = std::make_shared<Pair>(context_, std::get<PeerHost>(key), next_generation_++);
  if (!pair->open(arguments...)) {
    pair->close();
    return nullptr;
  }
  pairs_[key] = {pair, now};
  next_sweep_ = std::min(next_sweep_, now + kSweepInterval);
  return pair;
}

void VerbsDirect::remove(const Key& key) {
  if (const auto removed = pairs_.extract(key)) removed.mapped().pair->close();
}

bool VerbsDirect::make_room() {
  if (pairs_.size() < config_.max_pairs) return true;
  // Evicts a closed queue pair if there is one, or else the least recently used idle one.
  const auto victim = std::ranges::min_element(pairs_, {}, [](const auto& item) {
    const Entry& entry = item.second;
    if (!entry.pair->is_open()) return Time::min();
    return entry.is_idle() ? entry.last_use : kNever;
  });
  if (victim->second.pair->is_open() && !victim->second.is_idle()) return false;
  remove(Key(victim->first));
  return true;
}

void VerbsDirect::poll() {
  context_.busy.for_each([](ReliableQueuePair& pair) { pair.poll(); });
}

void VerbsDirect::prepare_to_wait() {
  context_.busy.for_each([](ReliableQueuePair& pair) { pair.request_notification(); });
  poll();
}

void VerbsDirect::close_pair(std::uint32_t qp_number) {
  for (const auto& [key, entry] : pairs_) {
    if (entry.pair->qp_number() == qp_number) entry.pair->close();
  }
}

// Time is counted in sweeps, so that a pause in this endpoint's polling times no peer out.
void VerbsDirect::sweep(Time now) {
  absl::erase_if(pairs_, [](const auto& item) {
    ReliableQueuePair& pair = *item.second.pair;
    const Duration quiet = pair.add_quiet_time(kSweepInterval);
    if (pair.is_busy() ? quiet > kStallLimit + std::chrono::microseconds(pair.awaited_bytes())
                       : item.second.is_idle() && quiet > kIdleLifetime) {
      pair.close();
    }
    return !pair.is_open();
  });
  next_sweep_ = pairs_.empty() ? kNever : now + kSweepInterval;
}

std::size_t VerbsDirect::open_pairs() const {
  return std::ranges::count_if(pairs_,
                               [](const auto& item) { return item.second.pair->is_open(); });
}

}  // namespace rpc::verbs
