#include "tests/scenarios/mischief.h"

#include <algorithm>

namespace rpc::test::scenarios {

void Mischief::strike(Duration time_left) {
  Dice& dice = stage_.dice;
  sim::Network& network = stage_.network();
  if (stage_.is_sealed()) tamperer_.change_pace();
  Member& member = dice.pick(cast_);
  if (member.endpoint() == nullptr) {
    stage_.note(member.address(), " restarts");
    return workload_.start(member);
  }

  const Duration lasting = dice.any_scale(time_left);
  const std::uint64_t roll = dice.below(stage_.is_gentle ? 85 : 100);
  if (roll < 25) {
    change_weather(time_left);
  } else if (roll < 45) {
    const Member& peer = dice.pick(cast_);
    stage_.note(member.address(), " cannot reach ", peer.address(), " for ", lasting.count());
    network.partition(member.host, peer.host);
    faults_.add({.kind = FaultKind::kPartition,
                 .host = member.address(),
                 .peer = peer.address(),
                 .from = network.now()});
    network.schedule(lasting, [this, &member, &peer] { heal(member, peer); });
  } else if (roll < 60) {
    // Stalls add up, so one on top of another could outlast the storm.
    if (member.free_since > network.now()) return;
    stage_.note(member.address(), " stalls for ", lasting.count());
    member.stall(lasting, faults_);
  } else if (roll < 70) {
    stage_.note(member.address(), " cannot send for ", lasting.count());
    faults_.add(
        {.kind = FaultKind::kSendsRefused, .host = member.address(), .from = network.now()});
    member.host.refuse_sends(true);
    network.schedule(lasting, [this, &member] { allow_sends(member); });
  } else if (roll < 85) {
    replay();
  } else if (roll < 88) {
    stage_.note(member.address(), " has a device error");
    // The endpoint notices in its next pass, and fails the sessions made until then too.
    faults_.add({.kind = FaultKind::kDeviceError,
                 .host = member.address(),
                 .from = network.now(),
                 .until = member.now()});
    member.host.fail_device(absl::UnavailableError("the link is down"));
  } else {
    take_down(member, time_left);
  }
}

void Mischief::change_weather(Duration time_left) {
  Dice& dice = stage_.dice;
  const sim::Faults faults{.loss = dice.one_of({0.0, 0.01, 0.1, 0.4}),
                           .burst_loss = dice.one_of({0.0, 0.0, 0.02}),
                           .burst_packets = dice.one_of({3U, 30U}),
                           .duplication = dice.one_of({0.0, 0.05, 0.5}),
                           .reordering = dice.one_of({0.0, 0.05, 0.5}),
                           .late_read = dice.one_of({0.0, 0.3}),
                           .max_delay = dice.any_scale(time_left),
                           .partial_send = dice.one_of({0.0, 0.1, 0.8})};
  stage_.note("loss ", faults.loss, ", bursts ", faults.burst_loss, ", duplication ",
              faults.duplication, ", reordering ", faults.reordering, ", late reads ",
              faults.late_read, ", delays to ", faults.max_delay.count(), ", partial sends ",
              faults.partial_send);
  weather_ = faults;
  sim::Network& network = stage_.network();
  network.set_faults(weather_);

  // Loss that took every probe would be a partition. So that it can excuse nothing, heavy loss
  // lasts for a quarter of the timeout at most, and then stays away for half of it.
  const Time now = network.now();
  if (now >= heavy_loss_until_ + stage_.peer_timeout / 2) {
    heavy_loss_until_ = now + stage_.peer_timeout / 4;
    network.schedule(heavy_loss_until_ - now, [this] { end_heavy_loss(); });
  }
  faults_.end(FaultKind::kHeavyLoss, now);
  if (now >= heavy_loss_until_) return end_heavy_loss();
  faults_.add({.kind = FaultKind::kHeavyLoss, .from = now, .until = heavy_loss_until_});
}

void Mischief::end_heavy_loss() {
  stage_.note("loss falls to 0.01 at most, partial sends to 0.1, and delays are short");
  weather_.loss = std::min(weather_.loss, 0.01);
  weather_.burst_loss = 0;
  weather_.partial_send = std::min(weather_.partial_send, 0.1);
  weather_.max_delay = std::min(weather_.max_delay, stage_.peer_timeout / 32);
  stage_.network().set_faults(weather_);
}

void Mischief::heal(const Member& from, const Member& to) {
  stage_.network().heal(from.host, to.host);
  faults_.end(FaultKind::kPartition, stage_.network().now(), from.address(), to.address());
}

void Mischief::allow_sends(const Member& member) {
  member.host.refuse_sends(false);
  faults_.end(FaultKind::kSendsRefused, stage_.network().now(), member.address());
}

void Mischief::overhear(const sim::Datagram& datagram) {
  tamperer_.overhear(datagram);
  constexpr std::size_t kKept = 24;
  // The datagrams that follow a connect are likely to be its handshake, which is worth replaying.
  const std::size_t handshake_datagrams = stage_.is_sealed() ? 16 : 8;
  if (sessions_seen_ != faults_.session_count()) datagrams_since_connect_ = 0;
  sessions_seen_ = faults_.session_count();
  if (!stage_.dice.chance(++datagrams_since_connect_ <= handshake_datagrams ? 0.5 : 0.05)) return;
  Overheard& place =
      overheard_.size() < kKept ? overheard_.emplace_back() : stage_.dice.pick(overheard_);
  place = {&datagram.from, &datagram.to, Buffer(datagram.data.begin(), datagram.data.end())};
}

void Mischief::replay() {
  stage_.note("old datagrams are replayed");
  for (const Overheard& old : overheard_) {
    if (stage_.dice.chance(0.5)) stage_.network().inject(*old.from, *old.to, old.data);
  }
}

void Mischief::take_down(Member& member, Duration time_left) {
  Dice& dice = stage_.dice;
  const bool drains = dice.chance(0.35);
  const bool crashes = dice.chance(0.6);
  if (drains || !crashes) {
    faults_.add(
        {.kind = FaultKind::kShutdown, .host = member.address(), .from = stage_.network().now()});
  }
  if (drains) {
    stage_.note(member.address(), " shuts down");
    stage_.count(member.endpoint()->shutdown(dice.any_scale(time_left)).ok() ? "drained" : "cut");
  }
  stage_.note(member.address(), crashes ? " crashes" : " stops");
  faults_.add({.kind = FaultKind::kDown, .host = member.address(), .from = stage_.network().now()});
  crashes ? member.host.crash() : member.host.stop();
  faults_.end(FaultKind::kShutdown, stage_.network().now(), member.address());
  if (dice.chance(0.6)) workload_.start(member);
}

void Mischief::relent() {
  stage_.note("the faults stop");
  weather_ = {};
  stage_.network().set_faults(weather_);
  faults_.end(FaultKind::kHeavyLoss, stage_.network().now());
  for (Member& member : cast_) {
    allow_sends(member);
    for (const Member& peer : cast_) heal(member, peer);
    if (member.endpoint() == nullptr) workload_.start(member);
  }
}

}  // namespace rpc::test::scenarios
