#include "tests/scenarios/stage.h"

#include <absl/strings/escaping.h>
#include <openssl/crypto.h>

#include <ostream>
#include <string>
#include <utility>

#include "lib/packet/wire.h"

namespace rpc::test::scenarios {
namespace {

sim::NetworkOptions any_network(Dice& dice) {
  return {.seed = dice.next(),
          .link_gbps = dice.one_of({1.0, 25.0, 25.0, 100.0}),
          .base_rtt = dice.one_of<Duration>({1us, 6us, 6us, 100us, 2ms}),
          .mtu = dice.one_of({284U, 576U, 1500U, 1500U, 4200U}),
          .switch_buffer_bytes = dice.one_of<std::size_t>({20'000, 200'000, 12'000'000}),
          .topology = dice.one_of({sim::Topology::kStar, sim::Topology::kDumbbell}),
          .bottleneck_gbps = dice.one_of({0.5, 10.0}),
          .ecn = dice.one_of<sim::EcnThresholds>({{}, {1000, 10'000, 0.5}})};
}

}  // namespace

Stage::Stage(std::uint64_t seed, std::ostream* trace, std::string_view security_setting,
             std::optional<Duration> timeout)
    : dice(seed),
      security(security_setting),
      is_gentle(timeout || dice.chance(0.4)),
      peer_timeout(timeout.value_or(dice.one_of<Duration>({is_gentle ? 1s : 40ms, 400ms, 5s}))),
      network_options(any_network(dice)),
      trace_(trace),
      fabric_{.min_bytes = dice.one_of<std::size_t>({1, 3000}),
              .pieces_per_step = dice.one_of<std::size_t>({3, 100}),
              .delay = [this] { return dice.any_scale(Duration(200us)); },
              .fails = [this](DirectFault) { return dice.chance(0.03); }},
      network_(std::in_place, network_options) {
  // A machine's openssl.cnf can change what TLS offers, and so the sizes of its packets.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
  count(detail::concat("security ", is_sealed() ? security : "plaintext"));
  note(is_gentle ? "gentle" : "harsh", ", security ", security, ", ", network_options.link_gbps,
       " Gbit/s, round trip ", network_options.base_rtt.count(), " ns, mtu ", network_options.mtu,
       ", switch buffer ", network_options.switch_buffer_bytes);
}

void Stage::maybe_add_direct_transfers(sim::Host& host) {
  if (!dice.chance(direct_share_)) return;
  note(host.address(), " has direct transfers");
  host.wrap_transports([this](auto datagrams) { return fabric_.wrap(std::move(datagrams)); });
}

void Stage::count_transfers(const Counters& counters) {
  count("direct_transfers", counters.direct_transfers);
  count("direct_fallbacks", counters.direct_fallbacks);
  count("stream_credit_waits", counters.stream_credit_waits);
}

void Stage::audit_memory() {
  const std::string misuse = memory.audit();
  require(misuse.empty(), misuse);
  require(!fabric_.has_exposure_changed, "memory changed while a peer could read it");
}

bool Stage::run_until(absl::FunctionRef<bool()> done, Duration limit) {
  network_->run_until(
      [&] {
        require(events_left_-- != 0, "the endpoints never come to rest");
        return !verdict.violation.empty() || done();
      },
      limit);
  return done();
}

void Stage::run_for(Duration time) {
  run_until([] { return false; }, time);
}

void Stage::record(const sim::Datagram& datagram) {
  verdict.fingerprint = verdict.fingerprint * 1'000'003 +
                        network_->now().time_since_epoch().count() + datagram.data.size();
  trace_datagram("sent", datagram);
}

void Stage::trace_datagram(std::string_view deed, const sim::Datagram& datagram) {
  if (!is_tracing()) return;
  // TLS draws its own randomness, so what follows a sealed session's headers differs in each run.
  const std::size_t shown = is_sealed() ? sizeof(detail::wire::PacketHeader) : 64;
  note("  ", deed, " ", datagram.from.address(), " > ", datagram.to.address(), " ",
       datagram.data.size(), " bytes ",
       absl::BytesToHexString(detail::to_absl(as_text(datagram.data).substr(0, shown))));
}

void Stage::count(std::string_view what, std::uint64_t times) {
  const auto found = verdict.tally.find(what);
  (found != verdict.tally.end() ? found : verdict.tally.emplace(what, 0).first)->second += times;
}

void Stage::violate(std::string_view what) {
  if (!verdict.violation.empty()) return;
  note("VIOLATION: ", what);
  verdict.violation = what;
}

void Stage::write_note(std::string_view what) {
  if (network_) *trace_ << network_->now().time_since_epoch().count() << ' ' << what << '\n';
}

}  // namespace rpc::test::scenarios
