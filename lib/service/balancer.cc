#include "lib/service/balancer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "lib/base/bytes.h"

namespace rpc::detail {
namespace {

bool contains(std::span<const std::uint64_t> hashes, std::uint64_t hash) {
  return std::ranges::find(hashes, hash) != hashes.end();
}

bool is_candidate(const Backend& backend, const Balancer::ChoiceArgs& args) {
  return (backend.is_ready() || backend.is_awaited()) && !contains(args.tried, backend.hash());
}

Backend* better_of(Backend* fewer, Backend* more, bool ignores_latency) {
  std::uint32_t fewer_calls = pending_calls(*fewer->session());
  std::uint32_t more_calls = pending_calls(*more->session());
  if (more_calls < fewer_calls) {
    std::swap(fewer, more);
    std::swap(fewer_calls, more_calls);
  }
  const bool is_slow =
      !ignores_latency && fewer->latency.is_much_slower(fewer_calls, more->latency, more_calls);
  return is_slow ? more : fewer;
}

/// Returns the least busy ready backend of the server with this hash, or null if there is none.
Backend* best_with(std::uint64_t hash, std::span<Backend* const> ready) {
  Backend* best = nullptr;
  for (Backend* const backend : ready) {
    if (backend->hash() != hash) continue;
    if (best == nullptr || pending_calls(*backend->session()) < pending_calls(*best->session())) {
      best = backend;
    }
  }
  return best;
}

}  // namespace

void Balancer::set_backends(std::vector<std::shared_ptr<Backend>> backends) {
  backends_.swap(backends);
  find_ready();
}

void Balancer::find_ready() {
  ready_.clear();
  for (const std::shared_ptr<Backend>& backend : backends_) {
    if (backend->is_ready()) ready_.push_back(backend.get());
  }
}

bool Balancer::awaits_untried(std::span<const std::uint64_t> tried) const {
  return std::ranges::any_of(backends_, [tried](const std::shared_ptr<Backend>& backend) {
    return backend->is_awaited() && !contains(tried, backend->hash());
  });
}

Backend* Balancer::choose(const ChoiceArgs& args) {
  if (policy_ == Balancing::kFirstAvailable) return first_available(args);
  if (policy_ == Balancing::kByKey && args.key) return by_key(args);
  std::span<Backend* const> choices = ready_;
  std::vector<Backend*> untried;
  if (!args.tried.empty()) {
    std::ranges::copy_if(ready_, std::back_inserter(untried), [&](const Backend* backend) {
      return !contains(args.tried, backend->hash());
    });
    choices = untried;
  }
  if (choices.empty()) return nullptr;
  if (policy_ == Balancing::kRoundRobin) return choices[turn_++ % choices.size()];
  return least_outstanding(choices, args.is_probe);
}

Backend* Balancer::least_outstanding(std::span<Backend* const> choices, bool is_probe) {
  const std::size_t count = choices.size();
  if (count == 1) return choices.front();
  const std::size_t first = random_() % count;
  const std::size_t step = 1 + random_() % (count - 1);
  Backend* const one = choices[first];
  Backend* const other = choices[(first + step) % count];
  Backend* const better = better_of(one, other, is_probe);
  if (is_probe || count == 2 || one->latency.is_similar_to(other->latency)) return better;
  // One of the two is much slower, which left no real choice on load. So a third backend is drawn.
  const std::size_t third_step = 1 + random_() % (count - 2);
  return better_of(better, choices[(first + third_step + (third_step >= step ? 1 : 0)) % count],
                   false);
}

Backend* Balancer::first_available(const ChoiceArgs& args) {
  const auto current = std::ranges::find(backends_, current_, &Backend::hash);
  const std::size_t start = current - backends_.begin();
  for (std::size_t step = 0; step < backends_.size(); ++step) {
    const Backend& backend = *backends_[(start + step) % backends_.size()];
    if (!is_candidate(backend, args)) continue;
    Backend* const chosen = best_with(backend.hash(), ready_);
    if (args.tried.empty() && chosen != nullptr) current_ = backend.hash();
    return chosen;
  }
  return nullptr;
}

// Rendezvous hashing: removing or adding a server remaps only that server's keys.
Backend* Balancer::by_key(const ChoiceArgs& args) const {
  const Backend* owner = nullptr;
  std::uint64_t best_score = 0;
  for (const std::shared_ptr<Backend>& backend : backends_) {
    const std::uint64_t score = stable_hash(as_text(bytes_of(*args.key)), backend->hash());
    if (score < best_score || !is_candidate(*backend, args)) continue;
    owner = backend.get();
    best_score = score;
  }
  return owner != nullptr ? best_with(owner->hash(), ready_) : nullptr;
}

std::uint32_t Balancer::calls_per_choice(std::uint32_t calls) const {
  if (policy_ == Balancing::kByKey) return 0;
  if (ready_.size() == 1 || policy_ == Balancing::kFirstAvailable) return calls;
  // At millions of calls a second, sending a few in a row to one server fills packets without
  // unbalancing the load.
  return policy_ == Balancing::kRoundRobin ? 1 : std::max(calls / 64, 1U);
}

void Balancer::on_answer(Backend& backend, Duration latency, std::uint32_t calls_ahead) {
  backend.latency.add(latency, calls_ahead);
  last_latency_ = latency;
}

void Balancer::on_refusal(Backend& backend) const {
  constexpr Duration kLongest = std::chrono::seconds(1);
  backend.latency.add(std::min(4 * std::max(backend.latency.latency(), last_latency_), kLongest),
                      0);
}

bool Balancer::on_success(const Backend& backend, std::span<const std::uint64_t> tried) {
  return contains(tried, current_) && std::exchange(current_, backend.hash()) != backend.hash();
}

}  // namespace rpc::detail
