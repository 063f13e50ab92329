// What the tests of the dpdk transport share.
#pragma once

#include <arpa/inet.h>
#include <unistd.h>

#include <initializer_list>
#include <optional>
#include <string>

#include "lib/memory/region.h"
#include "tests/support/bare_transport.h"
#include "transports/dpdk/frame.h"

namespace rpc::dpdk {

using namespace std::chrono_literals;
using test::BareTransport;
using test::Buffer;
using test::eventually;
using test::has_text;
using test::must;
using test::pattern;

inline Ip ip(const char* text) { return inet_addr(text); }

inline BareTransport open_dpdk(std::string_view address, const SettingTexts& settings = {}) {
  return BareTransport(test::open_transport("dpdk", address, settings));
}

inline std::string refusal(std::string_view address, const SettingTexts& settings) {
  return std::string(test::open_transport("dpdk", address, settings).status().message());
}

inline std::string fact(const BareTransport& transport, std::string_view name) {
  return rpc::to_string(transport.fact(name));
}

/// Both sides receive meanwhile, as ARP needs.
inline Route route_to(BareTransport& from, BareTransport& to) {
  std::optional<Route> route;
  REQUIRE(eventually([&] {
    from.receive();
    to.receive();
    route = must(from->resolve(to.address(), from.now()));
    return route.has_value();
  }));
  return *route;
}

/// Sends one datagram, and requires that it and no other arrives.
inline test::Arrival deliver(BareTransport& from, const Route& route, BareTransport& to,
                             const Buffer& datagram) {
  REQUIRE(eventually([&] { return from.send(route, datagram); }));
  REQUIRE(eventually([&] {
    from.receive();
    return to.receive() > 0;
  }));
  REQUIRE(to.arrivals.size() == 1);
  REQUIRE(test::same_bytes(to.arrivals.front().data, datagram));
  return std::exchange(to.arrivals, {}).front();
}

inline void exchange(BareTransport& from, BareTransport& to, std::size_t bytes = 100) {
  const Route back = deliver(from, route_to(from, to), to, pattern(bytes, 1)).from;
  deliver(to, back, from, pattern(bytes, 2));
}

/// Whether two transports take each other to be on this host. They must agree.
inline bool share_a_host(BareTransport& from, BareTransport& to) {
  const Route route = route_to(from, to);
  const bool is_local = from->is_on_this_host(route, from.now());
  CHECK(to->is_on_this_host(deliver(from, route, to, pattern(50)).from, to.now()) == is_local);
  return is_local;
}

/// Offers a transport so many pages as regions of their own, with gaps between them.
class MappedPages {
 public:
  MappedPages(const BareTransport& transport, std::size_t pages)
      : transport_(transport),
        page_bytes_(sysconf(_SC_PAGESIZE)),
        region_(
            detail::Region::map(RTE_ALIGN_CEIL(2 * pages * page_bytes_, detail::Region::kUnitBytes),
                                {.hugepages = false})) {
    for (std::size_t index = 0; index < pages; ++index) {
      const std::span<std::byte> page =
          region_->memory().subspan(2 * index * page_bytes_, page_bytes_);
      if (const auto key = transport->register_memory(page)) mapped_.emplace_back(page, *key);
    }
  }
  MappedPages(const MappedPages&) = delete;
  MappedPages& operator=(const MappedPages&) = delete;
  ~MappedPages() {
    for (const auto& [page, key] : mapped_) transport_->unregister_memory(page, key);
  }

  /// How many it took.
  std::size_t count() const { return mapped_.size(); }

 private:
  const BareTransport& transport_;
  std::size_t page_bytes_;
  std::unique_ptr<detail::Region> region_;
  std::vector<std::pair<std::span<std::byte>, MemoryKey>> mapped_;
};

}  // namespace rpc::dpdk
