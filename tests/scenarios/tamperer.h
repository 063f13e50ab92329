// A party on the path of sealed sessions. It enters nothing in the fault log, so it can excuse no
// failure.
#pragma once

#include <string_view>
#include <vector>

#include "tests/scenarios/cast.h"
#include "tests/scenarios/stage.h"

namespace rpc::test::scenarios {

/// It only adds datagrams, since losing them is a fault of its own. A changed copy arrives before
/// the original, so a receiver that took anything from the copy would mistreat the original.
class Tamperer {
 public:
  Tamperer(Stage& stage, Cast& cast) : stage_(stage), cast_(cast) {}

  /// Chooses the share of datagrams that it acts on. It starts with none.
  void change_pace();

  /// Leaves handshakes alone, since anyone on the path can make one fail.
  void overhear(const sim::Datagram& datagram);

 private:
  struct Copy {
    sim::Host* from;
    sim::Host* to;
    Buffer data;
  };

  void flip(Copy copy);
  void truncate(Copy copy);
  void reflect(Copy copy);
  void inject(std::string_view deed, const Copy& copy);

  Stage& stage_;
  Cast& cast_;
  double share_ = 0;
  /// Some of the datagrams that it has acted on, as they were sent.
  std::vector<Copy> kept_;
};

}  // namespace rpc::test::scenarios
