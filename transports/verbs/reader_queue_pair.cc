#include "transports/verbs/reader_queue_pair.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "lib/base/bytes.h"

namespace rpc::verbs {
namespace {

// Only eight bits of a memory window's rkey change, so the rkey repeats after 256 offers. A revoked
// offer that was delayed for that long could give access to another message's bytes.
constexpr std::uint64_t kMaxOfferAge = 128;

// A step may register this many pieces, however small they are.
constexpr std::size_t kFewPieces = 16;

using Windows = absl::InlinedVector<OfferedWindow, 4>;

// Returns no windows unless all are well formed, and total `size` bytes.
Windows parse_windows(Bytes bytes, std::size_t size) {
  Windows windows;
  for (; bytes.size() >= sizeof(OfferedWindow); bytes = bytes.subspan(sizeof(OfferedWindow))) {
    const auto window = detail::load<OfferedWindow>(bytes.data());
    if (window.address + window.size <= window.address || window.size > size) return {};
    size -= window.size;
    windows.push_back(window);
  }
  return bytes.empty() && size == 0 ? windows : Windows();
}

}  // namespace

class ReaderQueuePair::Read final : public DirectRead {
 public:
  Read(std::shared_ptr<ReaderQueuePair> pair, std::size_t min_piece_bytes)
      : pair_(std::move(pair)),
        min_piece_bytes_(min_piece_bytes),
        request_{pair_->generation(), pair_->qp_number(), pair_->context().port.mtu} {}

  // Verbs cannot cancel one work request, so the queue pair is closed and its other READs fail too.
  ~Read() override {
    if (!pair_->has_completed(last_request_)) pair_->close();
  }

  Bytes request() const override { return detail::bytes_of(request_); }

  void start(Bytes offer, std::span<const MemoryPiece> destination, Time /*now*/) override {
    is_refused_ = !try_start(offer, destination);
  }

  DirectState advance(Time /*now*/) override {
    if (is_refused_) return DirectState::kFailed;
    if (!pair_->has_completed(last_request_)) {
      return pair_->is_open() ? DirectState::kPending : DirectState::kFailed;
    }
    regions_.clear();
    return DirectState::kDone;
  }

 private:
  bool try_start(Bytes offer, std::span<const MemoryPiece> destination) {
    if (offer.size() < sizeof(ReadOffer)) return false;
    std::size_t size = 0;
    for (const MemoryPiece& piece : destination) size += piece.bytes.size();
    Windows windows = parse_windows(offer.subspan(sizeof(ReadOffer)), size);
    if (windows.empty() || !pair_->accept(detail::load<ReadOffer>(offer.data())) ||
        !make_writable(destination, size)) {
      return false;
    }
    enqueue_reads(windows.data(), destination);
    pair_->flush();
    return true;
  }

  bool make_writable(std::span<const MemoryPiece> destination, std::size_t size) {
    const ReliableContext& context = pair_->context();
    const std::size_t unregistered =
        std::ranges::count_if(destination, [](const MemoryPiece& piece) { return !piece.key; });
    if (unregistered > kFewPieces && size / unregistered < min_piece_bytes_) return false;
    return std::ranges::all_of(destination, [&](const MemoryPiece& piece) {
      if (piece.key) return !context.read_only_keys.contains(*piece.key);
      return regions_.emplace_back(context.port.device->register_memory(piece.bytes)) != nullptr;
    });
  }

  // One READ for each stretch that lies within one window and one piece.
  void enqueue_reads(OfferedWindow* window, std::span<const MemoryPiece> destination) {
    const std::size_t max_bytes = pair_->context().port.max_read_bytes;
    auto next_region = regions_.begin();
    for (const MemoryPiece& piece : destination) {
      const std::uint32_t lkey = (piece.key ? region_of(*piece.key) : next_region++->get())->lkey;
      for (std::span<std::byte> rest = piece.bytes; !rest.empty();) {
        const auto size = static_cast<std::uint32_t>(
            std::min({rest.size(), std::size_t{window->size}, max_bytes}));
        ibv_send_wr request{};
        request.opcode = IBV_WR_RDMA_READ;
        request.wr.rdma = {window->address, window->rkey};
        last_request_ =
            pair_->enqueue(request, {reinterpret_cast<std::uintptr_t>(rest.data()), size, lkey});
        rest = rest.subspan(size);
        window->address += size;
        window->size -= size;
        if (window->size == 0) ++window;
      }
    }
  }

  std::shared_ptr<ReaderQueuePair> pair_;
  std::size_t min_piece_bytes_;
  ReadRequest request_;
  /// The memory regions for this step's unregistered pieces, in order.
  std::vector<MemoryRegion> regions_;
  std::uint64_t last_request_ = 0;
  bool is_refused_ = false;
};

std::unique_ptr<DirectRead> ReaderQueuePair::prepare_read(std::shared_ptr<ReaderQueuePair> pair,
                                                          std::size_t min_piece_bytes) {
  return std::make_unique<Read>(std::move(pair), min_piece_bytes);
}

bool ReaderQueuePair::accept(const ReadOffer& offer) {
  const ReliablePort& port = context().port;
  if (!is_open() || offer.reader != generation() || !is_valid_qp_number(offer.qp_number) ||
      offer.first_psn > kMax24Bits || !is_valid_mtu(offer.mtu) || offer.mtu > port.mtu ||
      offer.max_reads == 0 || (sender_ && precedes(offer.generation, *sender_))) {
    return false;
  }
  if (offer.generation != sender_) {
    const auto max_reads = std::min<std::uint32_t>(offer.max_reads, port.max_reads);
    // Any READs still outstanding were sent to the destroyed queue pair, and cannot complete.
    if (is_busy() || !connect({offer.qp_number, offer.first_psn, static_cast<ibv_mtu>(offer.mtu),
                               static_cast<std::uint8_t>(max_reads)})) {
      close();
      return false;
    }
    sender_ = offer.generation;
    newest_offer_ = 0;
  }
  newest_offer_ = std::max(newest_offer_, offer.sequence);
  return newest_offer_ - offer.sequence < kMaxOfferAge;
}

}  // namespace rpc::verbs
