// The fast path, sleeping, and what happens when the device fails.
#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "tests/support/body_hold.h"
#include "tests/transports/verbs/rig.h"
#include "transports/verbs/queue_pair.h"

namespace rpc::verbs_test {
namespace {

/// Each test runs once for each provider.
class Linked : public Rig {
 protected:
  using enum fake::Provider;

  Linked() : Linked(GENERATE(kClassic, kMlx5, kHns, kSoftRoce)) {}
  explicit Linked(fake::Provider chosen) : Rig(chosen), provider(chosen) {
    require_round_trip(client, server);
  }

  fake::Provider provider;
  Node& client = open({{"device", "a"},
                       {"verbs_send_queue_packets", "100"},
                       {"verbs_receive_queue_packets", "256"}});
  Node& server = open({{"device", "b"}, {"verbs_receive_queue_packets", "256"}});
  Route route = must(resolve(client, server));
};

TEST_CASE_METHOD(Linked, "a list takes one doorbell, and few sends or receives cost more") {
  const fake::Counts before = fake::counts();
  for (int round = 0; round < 100; ++round) {
    REQUIRE(send(client, route, pattern(188, round), 16) == 16);
    step();
  }
  const fake::Counts after = fake::counts();
  CHECK(server.arrivals.size() == 1600);
  CHECK(after.doorbells - before.doorbells == 100);
  CHECK(after.inline_sends - before.inline_sends == 1600);
  CHECK(after.send_completions - before.send_completions == 50);
  CHECK(after.receive_posts - before.receive_posts <= 50);
  server.arrivals.clear();
  deliver(client, route, server, 189);
  CHECK(fake::counts().inline_sends == after.inline_sends);
}

TEST_CASE_METHOD(Linked, "a provider with thread domains takes no lock to send or to poll") {
  const std::uint64_t before = fake::counts().locks;
  deliver(client, route, server);
  const bool has_thread_domains = provider == kMlx5 || provider == kHns;
  CHECK((fake::counts().locks == before) == has_thread_domains);
  CHECK(client.fact("thread_domain") == (has_thread_domains ? "on" : "off"));
  CHECK(client.fact("extended_post") == (provider == kMlx5 ? "on" : "off"));
  CHECK(client.fact("extended_poll") == client.fact("extended_post"));
}

TEST_CASE_METHOD(Rig, "a provider that refuses one of the newer calls loses only that") {
  const auto [refused, lost] =
      GENERATE(table<std::string, std::string>({{"ibv_alloc_td", "thread_domain"},
                                                {"ibv_alloc_parent_domain", "thread_domain"},
                                                {"ibv_create_qp", "extended_post"},
                                                {"ibv_create_cq", "extended_poll"}}));
  Node& server = open({{"device", "b"}});
  // The second completion queue is the one for receives.
  fake::fail_call(refused, EOPNOTSUPP, refused == "ibv_create_cq" ? 1 : 0);
  Node& client = open({{"device", "a"}});
  CHECK(client.fact(lost) == "off");
  CHECK(client.fact("inline_bytes") == "188");
  require_round_trip(client, server);
}

TEST_CASE_METHOD(Rig, "the extended calls can be turned off, and the thread domain stays") {
  Node& server = open({{"device", "b"}});
  Node& client = open({{"device", "a"}, {"verbs_extended_calls", "off"}});
  CHECK(client.fact("extended_post") == "off");
  CHECK(client.fact("extended_poll") == "off");
  CHECK(client.fact("thread_domain") == "on");
  require_round_trip(client, server);
}

TEST_CASE_METHOD(Linked, "a full burst that waits through two sleeps arrives whole") {
  REQUIRE(send(client, route, pattern(10, 1), 64) + send(client, route, pattern(10, 1), 6) == 70);
  for (int sleep = 0; sleep < 2; ++sleep) CHECK(server->prepare_to_wait(now) == Duration::zero());
  step();
  CHECK(server.arrivals.size() == 64);
  step();
  CHECK(server.arrivals.size() == 70);
}

TEST_CASE_METHOD(Linked, "a full send queue pushes back, and late sends keep their bytes") {
  for (std::uint64_t round = 0; round < 5; ++round) {
    fake::stall_sends(true);
    std::size_t taken = 0;
    while (send(client, route, pattern(1000, round + taken)) == 1) REQUIRE(++taken < 100);
    CHECK(taken >= 74);
    fake::stall_sends(false);
    step_until([&] { return server.arrivals.size() == taken; });
    for (std::size_t index = 0; index < taken; ++index) {
      REQUIRE(test::same_bytes(server.arrivals[index].data, pattern(1000, round + index)));
    }
    server.arrivals.clear();
  }
}

TEST_CASE_METHOD(Linked, "a large body is lent until its completion, even by an idle sender") {
  const bool is_registered = GENERATE(true, false);
  if (!is_registered) fake::fail_call("ibv_reg_mr", ENOMEM);
  const auto pool = detail::BufferPool::create(8 << 20, {}, client.transport.get());
  const Buffer datagram = pattern(1000, 1);
  const MsgBuf body = detail::copy_anywhere(pool.get(), Bytes(datagram).subspan(40));
  const detail::Block& block = *detail::Access::block_of(body);
  const auto send_body = [&](bool zero_copy) {
    const TxPacket packet{route, Bytes(datagram).first(40), body.bytes(), test::hold_of(body),
                          zero_copy};
    REQUIRE(client->send({&packet, 1}, now) == 1);
  };
  fake::stall_sends(true);
  send_body(false);
  CHECK(block.references == 1);
  send_body(true);
  step();
  CHECK(block.references == (is_registered ? 2 : 1));
  CHECK(client->counters().zero_copy_sends == (is_registered ? 1 : 0));

  SECTION("the completion wakes it") {
    CHECK(client->prepare_to_wait(now) == Duration::max());
    fake::stall_sends(false);
    CHECK(test::is_readable(client->wait_fd()) == is_registered);
    step();
    REQUIRE(server.arrivals.size() == 2);
    CHECK(test::same_bytes(server.arrivals[1].data, datagram));
  }
  SECTION("a failure frees it") {
    fake::break_queue_pairs("a", IBV_EVENT_QP_FATAL);
    wait_for_fault(client);
  }
  SECTION("so does closing, with the device stuck") { client->quiesce(); }
  CHECK(block.references == 1);
}

TEST_CASE_METHOD(Linked, "closing waits for the last sends to leave") {
  fake::stall_sends_for_polls(1);
  REQUIRE(send(client, route, pattern(50, 1)) == 1);
  client->quiesce();
  step();
  CHECK(server.arrivals.size() == 1);
}

TEST_CASE_METHOD(Linked, "what no device could carry is dropped and counted") {
  CHECK(send(client, route, pattern(1025, 1)) + send(client, route, {}) +
            send(client, Route{}, pattern(10, 1)) ==
        3);
  CHECK(client->counters().send_drops == 3);
  deliver(client, route, server, 1024);
}

TEST_CASE_METHOD(Rig, "a packet over the receiver's MTU does not break its queue pair") {
  fake::Port jumbo = fake::roce_port("10.1.0.2");
  jumbo.active_mtu = IBV_MTU_4096;
  install({{"a", {fake::roce_port("10.1.0.1")}}, {"b", {jumbo}}});
  Node& server = open({{"device", "a"}, {"mtu", "256"}});
  Node& client = open({{"device", "b"}});
  deliver(client, must(resolve(client, server)), server, 4096);
  CHECK(!server->has_fault());
}

TEST_CASE_METHOD(Linked, "a sleeper is woken by packets, questions and failures, and by no more") {
  const auto sleep = [&] {
    step();
    REQUIRE(server->prepare_to_wait(now) == Duration::max());
    REQUIRE(!test::is_readable(server->wait_fd()));
  };
  send(client, route, pattern(10, 1));
  CHECK(server->prepare_to_wait(now) == Duration::zero());
  for (int round = 0; round < 3; ++round) {
    sleep();
    send(client, route, pattern(10, 1));
    CHECK(test::is_readable(server->wait_fd()));
  }
  sleep();
  CHECK(server.arrivals.size() == 4);
  CHECK(!must(client->resolve(server->info().address, now + 1s)));
  CHECK(test::is_readable(server->wait_fd(), test::kPatience));
  sleep();
  fake::change_port("b", 1, IBV_EVENT_PORT_ERR, [](fake::Port&) {});
  CHECK(test::is_readable(server->wait_fd()));
}

TEST_CASE_METHOD(Linked, "a broken queue pair is reported once, and replaced") {
  std::string cause;
  SECTION("an event") {
    fake::break_queue_pairs("a", IBV_EVENT_QP_FATAL);
    cause = "a: the device reported: local work queue catastrophic error";
  }
  SECTION("a failed send that asked for no completion") {
    fake::fail_next_send(IBV_WC_LOC_PROT_ERR);
    send(client, route, pattern(10, 1));
    cause = "a: a send failed: local protection error";
  }
  SECTION("a list that is refused half way") {
    fake::fail_call("ibv_post_send", ENOMEM, 2);
    send(client, route, pattern(10, 1), 4);
    cause = "a: cannot post a send";
  }
  SECTION("a refused receive") {
    fake::fail_call("ibv_post_recv", EINVAL);
    send(server, must(resolve(server, client)), pattern(10, 1), 32);
    cause = "a: cannot post receive buffers";
  }
  SECTION("a failed poll") {
    fake::fail_call("ibv_poll_cq", EIO);
    cause = "a: cannot poll";
  }
  SECTION("a failed request for notification") {
    fake::fail_call("ibv_req_notify_cq", EIO);
    CHECK(client->prepare_to_wait(now) == Duration::zero());
    cause = "a: cannot ask to be told";
  }
  SECTION("a new address") {
    fake::change_port("a", 1, IBV_EVENT_GID_CHANGE,
                      [](fake::Port& port) { port.gids = {{4, "10.1.0.44"}}; });
    cause = "a: the port's GID, LID or P_Key changed";
  }
  CHECK_THAT(wait_for_fault(client), has_text(cause));
  step();
  client.arrivals.clear();
  server.arrivals.clear();
  require_round_trip(client, server);
  require_round_trip(server, client);
  CHECK(!client->has_fault());
}

TEST_CASE_METHOD(Linked, "a change that leaves the endpoint's GID alone fails nothing") {
  fake::change_port("a", 1, IBV_EVENT_GID_CHANGE,
                    [](fake::Port& port) { port.gids.push_back({1, "10.9.0.1"}); });
  step();
  deliver(client, route, server);
  CHECK(!client->has_fault());
}

TEST_CASE_METHOD(Linked, "while a port is down both sides are told, and then it works again") {
  const auto set_state = [](ibv_port_state state, ibv_event_type event) {
    fake::change_port("b", 1, event, [state](fake::Port& port) { port.state = state; });
  };
  set_state(IBV_PORT_DOWN, IBV_EVENT_PORT_ERR);
  CHECK(wait_for_fault(server) == "b: the port went down");
  now += 1s;
  step();
  CHECK_THAT(std::string(resolve(server, client).status().message()), has_text("b is down"));
  CHECK_THAT(std::string(resolve(client, server).status().message()), has_text("port has failed"));
  CHECK(send(server, route, pattern(10, 1)) == 1);
  CHECK(server->prepare_to_wait(now) > 100ms);

  set_state(IBV_PORT_ACTIVE, IBV_EVENT_PORT_ACTIVE);
  now += 1s;
  step();
  require_round_trip(client, server);
}

TEST_CASE_METHOD(Linked, "a device that has died is left alone") {
  fake::break_queue_pairs("a", IBV_EVENT_DEVICE_FATAL);
  CHECK_THAT(wait_for_fault(client), has_text("catastrophic"));
  now += 1s;
  step();
  CHECK(!resolve(client, server).ok());
  CHECK(client->prepare_to_wait(now) == Duration::max());
}

// The other tests mean something only if the double really objects.
TEST_CASE_METHOD(Rig, "the double catches a caller that breaks the rules") {
  const auto device = must(verbs::Device::open("a"));
  const verbs::Owned<ibv_cq> queue(ibv_create_cq(device->context(), 4, nullptr, nullptr, 0));
  alignas(4096) static std::array<std::byte, 4096> memory;
  const verbs::MemoryRegion region = device->register_memory(memory);
  ibv_qp_init_attr shape{};
  shape.send_cq = shape.recv_cq = queue.get();
  shape.qp_type = IBV_QPT_UD;
  shape.cap = {2, 2, 1, 1, 0};
  const verbs::Owned<ibv_qp> pair(ibv_create_qp(device->domain(), &shape));
  ibv_qp_attr start{};
  start.port_num = 1;
  start.qp_state = IBV_QPS_INIT;
  ibv_modify_qp(pair.get(), &start, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  pair->state = IBV_QPS_RTS;
  ibv_ah_attr path{};
  path.is_global = path.port_num = 1;
  ibv_sge segment{reinterpret_cast<std::uintptr_t>(memory.data()), 8, region->lkey};
  ibv_send_wr request{};
  request.sg_list = &segment;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.wr.ud.ah = ibv_create_ah(device->domain(), &path);

  fake::stall_sends(true);
  ibv_send_wr* refused = nullptr;
  for (int count = 0; count < 3; ++count) {
    ibv_post_send(pair.get(), &request, &refused);
    if (count == 0) memory[0] = ~memory[0];
  }
  fake::stall_sends(false);
  ibv_destroy_ah(request.wr.ud.ah);
  CHECK(fake::take_violations() ==
        std::vector<std::string>{"the send queue overflowed",
                                 "a send's memory changed before its completion was polled",
                                 "an address handle was destroyed under a send"});
}

}  // namespace
}  // namespace rpc::verbs_test
