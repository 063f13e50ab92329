// The owner of a link, which sends numbered messages and records what becomes of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/packet/link.h"
#include "tests/support/catch.h"
#include "tests/support/pattern.h"

namespace rpc::test {

class RecordingOwner final : public detail::LinkOwner {
 public:
  /// It is followed by `pattern(size, id)`.
  struct Header {
    std::uint32_t id;
    std::uint32_t size;
  };

  static constexpr std::uint32_t kMalformedId = ~0U;

  RecordingOwner(detail::LinkContext& context, const detail::PreparedAlgorithm& algorithm)
      : link(context, *this, algorithm) {}

  std::size_t max_message_bytes() const { return link.max_payload_bytes() - sizeof(Header); }

  void write(std::uint32_t size) {
    const Header header{sent++, size};
    fill_pattern({detail::store(link.write(sizeof(header) + size), header), size}, header.id);
  }

  void lend(std::uint32_t size) {
    chunks_.push_back({sent++, size});
    link.set_chunks(detail::Link::Chunks::kReady);
  }

  /// Returns whether the payload was well formed.
  bool take(Bytes payload) {
    if (!payload.empty() && detail::load<Header>(payload.data()).id == kMalformedId) return false;
    record(payload, received);
    return true;
  }

  detail::Link link;
  /// The number of messages that the link has accepted, and so the next id.
  std::uint32_t sent = 0;
  std::vector<std::uint32_t> received;
  std::vector<std::uint32_t> lost;

 private:
  static void record(Bytes payload, std::vector<std::uint32_t>& ids) {
    while (!payload.empty()) {
      if (payload.size() < sizeof(Header)) FAIL("a header was cut short");
      const auto [id, size] = detail::load<Header>(payload.data());
      payload = payload.subspan(sizeof(Header));
      if (size > payload.size() || !is_pattern(payload.first(size), id)) FAIL(id << " has changed");
      ids.push_back(id);
      payload = payload.subspan(size);
    }
  }

  void on_open() override {}
  void on_stalled() override { FAIL("no data gets through"); }
  void on_dial_failed(const absl::Status& status) override { FAIL(status); }
  void on_peer_silent() override { FAIL("the peer is silent"); }
  void on_peer_gone() override { FAIL("the peer is gone"); }
  void on_peer_closed(Cause /*cause*/, bool /*is_clean*/,
                      detail::DeliveryBound /*reach*/) override {
    FAIL("the peer closed");
  }
  void on_peer_reset() override { FAIL("the peer reset the link"); }
  void on_flooded() override { FAIL("the link is flooded"); }

  void on_lost(Bytes payload) override {
    // An owner resends by writing as much again, which must not disturb the bytes that it reads.
    write(payload.size() - sizeof(Header));
    record(payload, lost);
  }

  void on_chunk_lost(std::uint64_t tag) override { lost.push_back(tag); }
  std::size_t revise(std::span<std::byte> payload) override { return payload.size(); }

  detail::ChunkRun next_chunks(std::byte* head) override {
    const Header header = chunks_.at(0);
    detail::store(head, header);
    return {.head_bytes = sizeof(header),
            .body = bodies_.emplace_back(pattern(header.size, header.id)),
            .hold = {},
            .tag = header.id};
  }

  void on_chunks_sent(std::uint32_t count) override {
    if (count != 1) FAIL("the link took more than it was offered");
    chunks_.pop_front();
    if (chunks_.empty()) link.set_chunks(detail::Link::Chunks::kNone);
  }

  bool is_busy() const override { return !link.is_settled(); }
  void on_idle() override {}

  std::deque<Header> chunks_;
  std::deque<Buffer> bodies_;
};

}  // namespace rpc::test
