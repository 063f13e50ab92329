#include "transports/verbs/address_handles.h"

#include <algorithm>
#include <atomic>

#include "lib/net/detached_thread.h"

namespace rpc::verbs {

struct AddressHandles::Attempt {
  void run() {
    errno = 0;
    handle.reset(ibv_create_ah(device->domain(), &attributes));
    if (handle == nullptr) {
      // Some providers fail without setting errno.
      const int cause = errno != 0 ? errno : EHOSTUNREACH;
      error = net::system_error(
          cause,
          detail::concat("cannot make an address handle on ", source, " for ", describe(host)),
          "check that this port has a route to it, or set device to one that has");
    }
    is_done.store(true, std::memory_order_release);
  }

  std::shared_ptr<Device> device;
  std::string source;
  PeerHost host;
  ibv_ah_attr attributes{};
  /// Publishes `handle` and `error`.
  std::atomic<bool> is_done = false;
  Owned<ibv_ah> handle;
  absl::Status error;
};

AddressHandles::AddressHandles(std::shared_ptr<Device> device, const ibv_ah_attr& common,
                               bool may_block, std::size_t capacity, std::string source)
    : device_(std::move(device)),
      common_(common),
      may_block_(may_block),
      capacity_(capacity),
      source_(std::move(source)) {}

ibv_ah* AddressHandles::look_up(const PeerHost& host, Time now) {
  auto found = entries_.find(host);
  if (found == entries_.end()) {
    // Only `maintain` can evict, so the cache may exceed its capacity until that next runs.
    if (entries_.size() + retired_.size() >= 2 * capacity_ + kMaxThreads) return nullptr;
    found = entries_.try_emplace(host).first;
    eviction_order_.push_back(host);
  }
  Entry& entry = found->second;
  entry.was_used = true;
  if (entry.renewal <= now) {
    entry.renewal = kNever;
    entry.error = absl::OkStatus();
    waiting_.push_back(host);
    start_waiting_attempts(now);
  }
  recent_host_ = host;
  recent_handle_ = entry.handle.get();
  return recent_handle_;
}

absl::Status AddressHandles::status(const PeerHost& host) const {
  const auto found = entries_.find(host);
  return found != entries_.end() ? found->second.error : absl::OkStatus();
}

void AddressHandles::start_waiting_attempts(Time now) {
  for (; !waiting_.empty() && running_.size() < kMaxThreads; waiting_.pop_front()) {
    auto attempt = std::make_shared<Attempt>();
    attempt->device = device_;
    attempt->source = source_;
    attempt->host = waiting_.front();
    attempt->attributes = path_to(attempt->host, common_);
    if (may_block_) {
      const absl::Status started =
          net::start_detached_thread("make an address handle", [attempt] { attempt->run(); });
      if (started.ok()) {
        running_.push_back(std::move(attempt));
        continue;
      }
      attempt->error = started;
    } else {
      attempt->run();
    }
    finish_attempt(*attempt, now);
  }
}

// A renewal that fails leaves the old handle in use.
void AddressHandles::finish_attempt(Attempt& attempt, Time now) {
  Entry& entry = entries_.at(attempt.host);
  entry.error = attempt.error;
  entry.renewal = now + (attempt.error.ok() ? kLifetime : kErrorLifetime);
  if (attempt.handle == nullptr) return;
  if (entry.handle != nullptr) displaced_.push_back(std::move(entry.handle));
  entry.handle = std::move(attempt.handle);
}

// Second-chance eviction: an entry that was used since it was last considered is kept.
void AddressHandles::evict_surplus() {
  for (std::size_t turns = 2 * entries_.size(); turns > 0 && entries_.size() > capacity_; --turns) {
    const PeerHost host = eviction_order_.front();
    eviction_order_.pop_front();
    Entry& entry = entries_.at(host);
    if (std::exchange(entry.was_used, false) || entry.renewal == kNever) {
      eviction_order_.push_back(host);
      continue;
    }
    if (entry.handle != nullptr) displaced_.push_back(std::move(entry.handle));
    entries_.erase(host);
  }
}

void AddressHandles::maintain(SendQueue& sends, Time now) {
  recent_handle_ = nullptr;
  // Evict first, so that a new handle survives until the packets that waited for it are sent.
  evict_surplus();
  std::erase_if(running_, [&](const std::shared_ptr<Attempt>& attempt) {
    if (!attempt->is_done.load(std::memory_order_acquire)) return false;
    finish_attempt(*attempt, now);
    return true;
  });
  start_waiting_attempts(now);

  if (!displaced_.empty()) sends.signal_all();
  for (Owned<ibv_ah>& handle : displaced_) retired_.push_back({std::move(handle), sends.posted()});
  displaced_.clear();
  while (!retired_.empty() && retired_.front().after_sends <= sends.completed()) {
    retired_.pop_front();
  }
}

}  // namespace rpc::verbs
