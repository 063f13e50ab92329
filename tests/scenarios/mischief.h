// The faults of a scenario.
#pragma once

#include <vector>

#include "tests/scenarios/cast.h"
#include "tests/scenarios/fault_log.h"
#include "tests/scenarios/stage.h"
#include "tests/scenarios/tamperer.h"
#include "tests/scenarios/workload.h"

namespace rpc::test::scenarios {

class Mischief {
 public:
  Mischief(Stage& stage, FaultLog& faults, Cast& cast, Workload& workload)
      : stage_(stage), faults_(faults), cast_(cast), workload_(workload) {}

  /// Makes something go wrong. What ends by itself does so within `time_left`.
  void strike(Duration time_left);

  /// Ends every fault, and restarts the hosts that are down. Tampering goes on, as it must be
  /// harmless.
  void relent();

  /// May tamper with the datagram, or keep it to replay later.
  void overhear(const sim::Datagram& datagram);

 private:
  struct Overheard {
    sim::Host* from;
    sim::Host* to;
    Buffer data;
  };

  void change_weather(Duration time_left);
  void end_heavy_loss();
  void heal(const Member& from, const Member& to);
  void allow_sends(const Member& member);
  void replay();
  void take_down(Member& member, Duration time_left);

  Stage& stage_;
  FaultLog& faults_;
  Cast& cast_;
  Workload& workload_;
  Tamperer tamperer_{stage_, cast_};
  std::vector<Overheard> overheard_;
  std::size_t sessions_seen_ = 0;
  std::size_t datagrams_since_connect_ = 0;
  sim::Faults weather_;
  /// The end of the latest period in which loss may be heavy.
  Time heavy_loss_until_ = Time::min();
};

}  // namespace rpc::test::scenarios
