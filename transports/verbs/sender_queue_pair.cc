#include "transports/verbs/sender_queue_pair.h"

#include <algorithm>
#include <utility>

#include "lib/base/bytes.h"

namespace rpc::verbs {

class SenderQueuePair::WindowExposure final : public Exposure {
 public:
  WindowExposure(std::shared_ptr<SenderQueuePair> pair, ExposedMemory exposed,
                 std::span<const MemoryPiece> pieces)
      : pair_(std::move(pair)),
        exposed_(std::move(exposed)),
        offer_(sizeof(ReadOffer) + exposed_.windows.size() * sizeof(OfferedWindow)) {
    std::byte* next = detail::store(offer_.data(), pair_->offer_);
    for (std::size_t index = 0; index < exposed_.windows.size(); ++index) {
      const Bytes bytes = pieces[index].bytes;
      next = detail::store(next, OfferedWindow{reinterpret_cast<std::uintptr_t>(bytes.data()),
                                               static_cast<std::uint32_t>(bytes.size()),
                                               exposed_.windows[index].rkey});
    }
  }
  ~WindowExposure() override { pair_->revoke(std::move(exposed_)); }

  // An rkey may be sent to the peer only after its bind has completed.
  DirectState advance(Time /*now*/) override {
    if (!pair_->is_open()) return DirectState::kFailed;
    return pair_->has_completed(exposed_.last_request) ? DirectState::kDone : DirectState::kPending;
  }
  std::size_t pieces() const override { return exposed_.windows.size(); }
  Bytes offer() const override { return offer_; }

 private:
  std::shared_ptr<SenderQueuePair> pair_;
  ExposedMemory exposed_;
  std::vector<std::byte> offer_;
};

bool SenderQueuePair::open(const ReadRequest& request) {
  const ReliablePort& port = context().port;
  const auto mtu = std::min(static_cast<ibv_mtu>(request.mtu), port.mtu);
  // Successive queue pairs start at distant PSNs, so that one rejects a late packet of the last.
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const auto first_psn = static_cast<std::uint32_t>(generation() * kGoldenRatio >> 40);
  if (!create(IBV_ACCESS_REMOTE_READ)) return false;
  offer_ = {.reader = request.generation,
            .generation = generation(),
            .qp_number = qp_number(),
            .first_psn = first_psn,
            .mtu = mtu,
            .max_reads = port.max_reads};
  return connect({request.qp_number, first_psn, mtu, port.max_reads});
}

std::unique_ptr<Exposure> SenderQueuePair::expose(std::shared_ptr<SenderQueuePair> pair,
                                                  std::span<const MemoryPiece> pieces,
                                                  BodyHold hold, std::size_t max_offer_bytes) {
  const std::size_t room = (max_offer_bytes - sizeof(ReadOffer)) / sizeof(OfferedWindow);
  ExposedMemory exposed;
  exposed.hold = std::move(hold);
  for (const MemoryPiece& piece :
       pieces.first(std::min({pieces.size(), room, kMaxWindowsInOffer}))) {
    if (!pair->bind(piece, exposed)) break;
  }
  if (exposed.windows.empty()) return nullptr;
  ++pair->offer_.sequence;
  pair->flush();
  return std::make_unique<WindowExposure>(std::move(pair), std::move(exposed), pieces);
}

bool SenderQueuePair::bind(const MemoryPiece& piece, ExposedMemory& exposed) {
  ibv_mr* const region = has_free_window() ? region_for(piece, exposed) : nullptr;
  if (region == nullptr) return false;
  ibv_mw* const window = free_windows_.back();
  free_windows_.pop_back();
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {.mw = window,
                     .rkey = ibv_inc_rkey(window->rkey),
                     .bind_info = {region, reinterpret_cast<std::uintptr_t>(piece.bytes.data()),
                                   piece.bytes.size(), IBV_ACCESS_REMOTE_READ}};
  exposed.windows.push_back({window, request.bind_mw.rkey});
  exposed.last_request = enqueue(request);
  return true;
}

ibv_mr* SenderQueuePair::region_for(const MemoryPiece& piece, ExposedMemory& exposed) const {
  const ReliablePort& port = context().port;
  if (piece.key && context().read_only_keys.contains(*piece.key)) return nullptr;
  if (piece.key && port.checks_window_bounds) return region_of(*piece.key);
  return exposed.regions.emplace_back(port.device->register_for_window(piece.bytes)).get();
}

bool SenderQueuePair::has_free_window() {
  if (free_windows_.empty() && windows_.size() < kMaxWindows) {
    if (ibv_mw* const window = ibv_alloc_mw(context().port.device->domain(), IBV_MW_TYPE_2)) {
      windows_.emplace_back(window);
      free_windows_.push_back(window);
    }
  }
  return !free_windows_.empty();
}

void SenderQueuePair::revoke(ExposedMemory exposed) {
  if (!is_open()) return;
  for (const BoundWindow& bound : exposed.windows) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_LOCAL_INV;
    request.invalidate_rkey = bound.rkey;
    exposed.last_request = enqueue(request);
  }
  revoked_.push_back(std::move(exposed));
  flush();
}

void SenderQueuePair::poll() {
  ReliableQueuePair::poll();
  for (; !revoked_.empty() && has_completed(revoked_.front().last_request); revoked_.pop_front()) {
    for (const BoundWindow& bound : revoked_.front().windows) free_windows_.push_back(bound.window);
  }
}

// The windows are freed first, since a bound one blocks destroying its queue pair and its region.
void SenderQueuePair::close() {
  stop();
  free_windows_.clear();
  windows_.clear();
  ReliableQueuePair::close();
  revoked_.clear();
}

}  // namespace rpc::verbs
