// A lease is a peer's revocable right to use a message's memory. It is one shared atomic word.
#pragma once

#include <atomic>
#include <cstdint>

namespace rpc::shm {

/// The memory's owner cannot stop a copy that has begun. So the peer sets a bit while it uses the
/// memory, and the owner keeps the memory until that is clear. The word also holds a generation,
/// which keeps a late peer from using the lease of the next transfer.
class Lease {
 public:
  enum class Use : std::uint8_t { kCopying = 2, kBorrowing = 4 };

  Lease(std::atomic<std::uint64_t>& word, std::uint64_t generation)
      : word_(&word), unused_(generation << 3) {}

  // These are for the owner.

  void offer() const { word_->store(unused_ | kOffered); }
  /// Keeps the peer from starting another use.
  void revoke() const { word_->fetch_and(~kOffered); }
  bool is_in(Use use) const { return (word_->load() & static_cast<std::uint64_t>(use)) != 0; }
  bool is_in_use() const { return is_in(Use::kCopying) || is_in(Use::kBorrowing); }

  // These are for the peer.

  /// Whether `begin` is worth trying. Unlike `begin`, this leaves the cache line with the owner.
  bool is_offered() const { return word_->load() == (unused_ | kOffered); }
  /// Returns false if the lease has been revoked.
  bool begin(Use use) const {
    std::uint64_t offered = unused_ | kOffered;
    return word_->compare_exchange_strong(offered, offered | static_cast<std::uint64_t>(use));
  }
  /// Returns false if it was revoked during the use. The data is then suspect, since an owner that
  /// is being destroyed waits only briefly.
  bool end(Use use) const {
    return (word_->fetch_and(~static_cast<std::uint64_t>(use)) & kOffered) != 0;
  }

 private:
  static constexpr std::uint64_t kOffered = 1;

  std::atomic<std::uint64_t>* word_;
  std::uint64_t unused_;
};

}  // namespace rpc::shm
