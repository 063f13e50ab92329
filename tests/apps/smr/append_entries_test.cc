// The test takes the place of one replica, and exchanges AppendEntries with the others.
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "apps/smr/peer_methods.h"
#include "tests/apps/smr/cluster.h"

namespace apps::smr {
namespace {

using Numbers = std::vector<std::uint64_t>;

/// Replica 1 runs alone with a snapshot, and the test leads it as replica 2.
class ScriptedLeader {
 public:
  ScriptedLeader() {
    for (int put = 0; put < 40; ++put) REQUIRE_OK(cluster_.put("key", "value"));
    cluster_.network.run_for(50ms);
    cluster_.kill(2);
    cluster_.restart(0);
    endpoint_ = &cluster_.take_over(1);
    rpc::serve(*endpoint_, kDeliver, [this](const Envelope& envelope) {
      self_ = {envelope.sender.addresses, envelope.sender.cluster_id, 2,
               envelope.receiver_incarnation};
      if (envelope.message.type == RAFT_IO_APPEND_ENTRIES_RESULT)
        result_ = envelope.message.numbers;
      return rpc::Empty{};
    });
    REQUIRE(cluster_.network.run_until([this] { return self_.id != 0; }, 1s));
  }

  const PersistentState& follower() const { return cluster_.disks[0]->contents; }

  /// Returns the result: the term, the index that was rejected, and the last index.
  Numbers append(std::uint64_t term, std::uint64_t previous_index, std::uint64_t previous_term,
                 std::size_t count) {
    const WireMessage message{RAFT_IO_APPEND_ENTRIES,
                              {term, previous_index, previous_term, 0},
                              std::vector(count, WireEntry{term, RAFT_BARRIER, "no-op"})};
    REQUIRE_OK(rpc::call_and_wait(endpoint_->connect(cluster_.addresses[0]), kDeliver,
                                  {self_, follower().metadata.incarnation, message}));
    REQUIRE(cluster_.network.run_until([this] { return !result_.empty(); }, 1s));
    return std::exchange(result_, {});
  }

 private:
  Sender self_;
  Numbers result_;
  Cluster cluster_;
  rpc::Endpoint* endpoint_ = nullptr;
};

}  // namespace

TEST_CASE("A follower does not acknowledge a tail that an earlier leader left") {
  ScriptedLeader leader;
  const std::uint64_t index = leader.follower().last_index();
  const std::uint64_t term = leader.follower().last_term();
  REQUIRE(leader.append(100, index, term, 3) == Numbers{100, 0, index + 3});
  CHECK(leader.append(101, index, term, 0) == Numbers{101, 0, index});
}

TEST_CASE("A follower accepts a message that begins within its snapshot") {
  ScriptedLeader leader;
  const Snapshot snapshot = leader.follower().snapshot;
  REQUIRE(snapshot.index > 32);
  CHECK(leader.append(100, snapshot.index - 5, snapshot.term, 0) ==
        Numbers{100, 0, snapshot.index});
}

TEST_CASE("A leader announces no commit beyond the entries that it sends") {
  Numbers commits;
  Numbers ends;
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "value"));
  rpc::serve(cluster.take_over((cluster.leader() + 1) % 3), kDeliver,
             [&](const Envelope& envelope, rpc::Request& request) {
               ends.push_back(envelope.message.numbers.at(1) + envelope.message.entries.size());
               commits.push_back(envelope.message.numbers.at(3));
               request.fail(absl::UnavailableError("so the leader sends no entries"));
             });
  for (int put = 0; put < 10; ++put) REQUIRE_OK(cluster.put("key", "value"));
  cluster.network.run_for(200ms);
  REQUIRE_FALSE(commits.empty());
  CHECK(commits.back() <= ends.back());
}

}  // namespace apps::smr
