// Direct transfers by RDMA READ, on a bounded set of reliable queue pairs.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <tuple>

#include "librpc/direct_transfer.h"
#include "transports/verbs/port_choice.h"
#include "transports/verbs/queue_pair.h"
#include "transports/verbs/reliable_queue_pair.h"

namespace rpc::verbs {

struct DirectConfig {
  /// Zero turns direct transfers off.
  std::size_t min_bytes = 0;
  std::size_t max_pairs = 0;
  std::uint32_t mtu_bytes = 0;
};

/// Each peer has at most two queue pairs here: one to read from it, and one for it to read through.
/// Keeping the directions apart means that two peers never race to set up the same connection.
class VerbsDirect final : public DirectTransfers {
 public:
  static constexpr Duration kSweepInterval = std::chrono::seconds(5);
  /// A queue pair that has been unused for this long is destroyed.
  static constexpr Duration kIdleLifetime = std::chrono::seconds(60);
  /// A queue pair is also destroyed if its oldest work request takes this long plus 1 µs a byte.
  /// The device's own timeout does not catch a peer that responds just often enough.
  static constexpr Duration kStallLimit = std::chrono::seconds(10);

  /// Why large messages must go in datagrams, or empty if they need not.
  static std::string unavailable_reason(const DirectConfig& config, const Port& port);

  VerbsDirect(const DirectConfig& config, std::function<void()> report_progress);
  ~VerbsDirect() override { stop(); }

  /// Transfers work from `start` to `stop`, and `datagrams` must live as long. `stop` fails every
  /// transfer, and releases the holds of those whose `Exposure` has been destroyed.
  void start(const Device& device, const PortChoice& choice, const QueuePair& datagrams);
  void stop();

  bool suits(const Route& route, std::span<const MemoryPiece> pieces, std::size_t size,
             bool is_body) override;
  std::unique_ptr<DirectRead> prepare_read(const Route& route, Time now) override;
  std::unique_ptr<Exposure> expose(const Route& route, Bytes request,
                                   std::span<const MemoryPiece> pieces, BodyHold hold,
                                   std::size_t max_offer_bytes, Time now) override;

  bool is_busy() const { return !context_.busy.empty(); }
  void poll();
  /// Makes the completion channel readable at the next completion, and polls for earlier ones.
  void prepare_to_wait();
  /// Closes a queue pair for which the device reported an error.
  void close_pair(std::uint32_t qp_number);

  Time next_sweep() const { return next_sweep_; }
  /// Destroys the queue pairs that are long idle, or stalled.
  void sweep(Time now);

  void add_read_only(MemoryKey key) { context_.read_only_keys.insert(key); }
  void forget(MemoryKey key) { context_.read_only_keys.erase(key); }
  std::size_t open_pairs() const;

 private:
  enum class Role : std::uint8_t { kReader, kSender };
  using Key = std::tuple<PeerHost, std::uint32_t, Role>;
  struct Entry {
    bool is_idle() const { return pair.use_count() == 1 && !pair->is_busy(); }

    /// Shared with the transfers that use it.
    std::shared_ptr<ReliableQueuePair> pair;
    Time last_use;
  };

  static Key key_of(const Route& route, Role role);
  /// The open queue pair, or null.
  template <typename Pair>
  std::shared_ptr<Pair> find(const Key& key, Time now);
  /// Replaces any queue pair with this key. Null if there is no room, or `Pair::open` fails.
  template <typename Pair, typename... Arguments>
  std::shared_ptr<Pair> create(const Key& key, Time now, const Arguments&... arguments);
  void remove(const Key& key);
  bool make_room();
  /// Each piece costs a memory window and a READ, which are worthwhile only from this size.
  std::size_t min_piece_bytes() const { return config_.min_bytes / 16; }

  ReliableContext context_;
  DirectConfig config_;
  absl::flat_hash_map<Key, Entry> pairs_;
  Generation next_generation_;
  Time next_sweep_ = kNever;
};

}  // namespace rpc::verbs
