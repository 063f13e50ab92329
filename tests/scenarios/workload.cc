#include "tests/scenarios/workload.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>
#include <variant>

#include "tests/support/credentials.h"

namespace rpc::test::scenarios {
namespace {

enum Method : MethodId { kCommon, kRare, kUnserved };

constexpr std::size_t kMostCalls = 100;
constexpr std::size_t kMostSessions = 12;
constexpr std::size_t kRememberedCalls = 6;

std::size_t size_fact(const std::vector<Fact>& facts, std::string_view name) {
  const auto found = std::ranges::find(facts, name, &Fact::name);
  if (found == facts.end()) throw std::runtime_error(detail::concat("there is no fact ", name));
  return std::get<std::int64_t>(found->value);
}

}  // namespace

Verdict Workload::judge(absl::FunctionRef<void()> play) {
  try {
    play();
  } catch (const std::exception& error) {
    stage_.require(false, "an exception escaped: ", error.what());
  }
  crash_all();
  stage_.strike();
  ledger_.audit();
  return std::move(stage_.verdict);
}

void Workload::start(Member& member) {
  member.calls.clear();
  for (KnownSession& stale : member.sessions) stale.has_ended = true;
  member.garbled_datagrams = 0;
  // The credentials stay out of the trace, because their paths differ in each process.
  Options options = member.options;
  options.settings.merge(shared_credentials(stage_.security));
  const absl::StatusOr<Endpoint*> started = member.host.start(options);
  if (!started.ok()) throw std::runtime_error(started.status().ToString());
  stage_.note(member.address(), " starts: cc=", *member.options.cc,
              " peer_timeout_ms=", *member.options.peer_timeout_ms, " ",
              absl::StrJoin(member.options.settings, " ", absl::PairFormatter("=")));
  ledger_.faults().end(FaultKind::kDown, member.now(), member.address());
  const std::vector<Fact> facts = (*started)->facts();
  member.unfragmented_bytes = size_fact(facts, "unfragmented_up_to_bytes");
  member.fragment_bytes = size_fact(facts, "fragment_bytes");
  const auto handler = [this, &member](Request request) { handle(member, request); };
  const auto place = [this](const IncomingBody& body) -> absl::StatusOr<Destination> {
    const CallRecord* const record = ledger_.identify(body.header);
    return record != nullptr ? record->cargo.place(body) : Destination();
  };
  for (const MethodId method : {kCommon, kRare})
    (*started)->serve(method, handler, {.place_body = place});
  (*started)->on_session_event([this, &member](const SessionEvent& e) { on_event(member, e); });
}

void Workload::crash_all() {
  wind_down();
  for (const Member& member : cast_) {
    ledger_.faults().add(
        {.kind = FaultKind::kDown, .host = member.address(), .from = stage_.network().now()});
    member.host.crash();
  }
}

void Workload::act(Member& member) {
  Dice& dice = stage_.dice;
  const Session session = any_session(member);
  if (session == Session()) return;
  const std::uint64_t roll = dice.below(100);
  if (roll < 70) {
    for (int count = dice.one_of({1, 1, 1, 1, 3, 12}); count != 0; --count) {
      const Duration timeout = dice.any_scale(2 * stage_.peer_timeout);
      const bool has_timeout = dice.chance(0.25);
      if (ledger_.size() >= kMostCalls) return;
      random_call(member, session, has_timeout ? std::optional(timeout) : std::nullopt);
    }
  } else if (roll < 91) {
    cancel(member);
  } else if (roll < 94) {
    close(member, session);
  } else if (roll < 96) {
    drop_handles(member, session);
  } else if (session.status().ok()) {
    const SessionOptions options{any_controller(dice), dice.one_of({0.0, 0.05, 5.0})};
    stage_.note(member.address(), " sets cc ", *options.cc, ", limit ", options.rate_limit_gbps);
    stage_.require(session.configure(options).ok(), "a session could not be configured");
  }
}

Session Workload::any_session(Member& member) {
  Dice& dice = stage_.dice;
  if (!member.sessions.empty()) {
    const Session& known = dice.pick(member.sessions).session;
    if (dice.chance(known.status().ok() ? 0.95 : 0.2)) return known;
  }
  if (member.endpoint() == nullptr || member.sessions.size() >= kMostSessions) return {};
  // Favouring the first host makes peers compete for it.
  return connect(member, dice.chance(0.5) && &member != &cast_[0] ? cast_[0] : dice.pick(cast_));
}

Session Workload::connect(Member& from, const Member& to) {
  stage_.note(from.address(), " connects to ", to.address());
  SessionEnd& end = ledger_.faults().add_session(
      {.host = from.address(), .peer = to.address(), .opened_at = stage_.network().now()});
  from.sessions.push_back({from.endpoint()->connect(to.address()), &end});
  return from.sessions.back().session;
}

void Workload::close(const Member& member, const Session& session) {
  stage_.note(member.address(), " closes a session with ", session.peer());
  ledger_.faults().add({.kind = FaultKind::kClose, .session = &end_of(member, session)});
  session.close();
}

void Workload::drop_handles(Member& member, const Session& session) {
  stage_.note(member.address(), " drops its handles to a session with ", session.peer());
  const SessionEnd& end = end_of(member, session);
  if (!end.is_accepted) ledger_.faults().add({.kind = FaultKind::kClose, .session = &end});
  member.calls.clear();
  std::erase_if(member.sessions, [&](const KnownSession& s) { return s.session == session; });
}

// Keeping a handle to recognize a dropped session by would keep the session open.
SessionEnd& Workload::end_of(const Member& member, const Session& session, bool is_accepted) {
  const auto known = std::ranges::find(member.sessions, session, &KnownSession::session);
  if (known != member.sessions.end()) return *known->end;
  return ledger_.faults().add_session({.host = member.address(),
                                       .peer = session.peer(),
                                       .is_accepted = is_accepted,
                                       .is_anonymous = true,
                                       .opened_at = stage_.network().now()});
}

std::size_t Workload::any_size(const Member& member) {
  Dice& dice = stage_.dice;
  const auto most = static_cast<std::uint64_t>(*member.options.max_message_bytes);
  if (dice.chance(mix_.large_share)) {
    return most - (dice.chance(0.5) ? dice.any_scale(most / 2) : dice.below(most / 2));
  }
  if (dice.chance(mix_.medium_share)) {
    return dice.chance(0.25) ? 3 * member.fragment_bytes - 1 + dice.below(3)
                             : dice.below(6 * member.fragment_bytes);
  }
  const std::uint64_t roll = dice.below(100);
  if (roll < 88) return dice.any_scale(member.unfragmented_bytes);
  if (roll < 94) return member.unfragmented_bytes - 1 + dice.below(3);
  // Here a message fits in one packet or not by what else the packet has to carry.
  return member.unfragmented_bytes - 32 + dice.below(64);
}

CallRecord Workload::any_call(const Member& member) {
  Dice& dice = stage_.dice;
  CallRecord call;
  if (dice.chance(mix_.unusual_share)) {
    call.plan = dice.one_of(
        {Plan::kAnswerLater, Plan::kAnswerLater, Plan::kAnswerSlowly, Plan::kCallBackFirst});
  } else if (dice.chance(mix_.unusual_share / 3)) {
    call.plan = dice.one_of(
        {Plan::kAnswerTooMuch, Plan::kFail, Plan::kDrop, Plan::kThrow, Plan::kUnknownMethod});
  }
  call.request_bytes = std::max(any_size(member), CallRecord::kLeastRequestBytes);
  call.response_bytes = any_size(member);
  if (dice.chance(mix_.cargo_share)) {
    call.cargo =
        Cargo(stage_, [&] { return dice.chance(0.3) ? dice.below(20'000) : any_size(member); });
    call.request_bytes = std::min(call.request_bytes, Cargo::kMostHeaderBytes);
    call.response_bytes = std::min(call.response_bytes, Cargo::kMostHeaderBytes);
  }
  if (call.cargo.has_stream()) {
    call.plan = Plan::kAnswer;
  } else if (dice.chance(0.2)) {
    call.response_buffer = stage_.memory.destination(dice.below(2 * call.response_bytes + 2));
  }
  return call;
}

void Workload::random_call(Member& member, const Session& session,
                           std::optional<Duration> timeout) {
  call(member, session, end_of(member, session), any_call(member), timeout);
}

void Workload::plain_call(Member& member, const Session& session) {
  call(member, session, end_of(member, session), {.request_bytes = 9000, .response_bytes = 9000},
       {});
}

void Workload::call(Member& member, const Session& session, SessionEnd& end, CallRecord planned,
                    std::optional<Duration> timeout, absl::AnyInvocable<void()> then) {
  Dice& dice = stage_.dice;
  CallRecord& record = ledger_.add(std::move(planned));
  record.session = &end;
  record.started_at = member.now();
  if (timeout) record.deadline = member.now() + *timeout;
  // A stream's waiters run in the pass after the one that ends its call.
  if (record.cargo.has_stream()) record.report_delay = member.busy_pass;
  stage_.note(member.address(), " makes call ", record.index, " to ", end.peer, ": plan ",
              static_cast<int>(record.plan), ", ", record.request_bytes, " bytes for ",
              record.response_bytes, ", timeout ", timeout ? timeout->count() : -1);

  const MethodId method =
      record.plan == Plan::kUnknownMethod ? kUnserved : dice.one_of({kCommon, kCommon, kRare});
  CallOptions options{.timeout = timeout};
  if (!record.response_buffer.empty()) options.response_buffer = record.response_buffer.pieces()[0];
  auto shared_then = std::make_shared<absl::AnyInvocable<void()>>(std::move(then));
  Callback on_done = [this, &member, &record, shared_then](const Response& response) {
    record.cargo.check_response(response,
                                record.is_answered(response.cause(), response.execution()));
    // An endpoint that is being destroyed has no clock to ask, but may have been stalled.
    ledger_.completed(
        record, {response.cause(), response.execution(), response.payload(), response.status()},
        std::max({member.now(), member.free_since, record.started_at}), member.free_since);
    if (*shared_then) (*shared_then)();
    react(member);
  };
  const absl::StatusOr<CallId> id =
      !record.cargo.empty() ? record.cargo.start(session, method, record.request(), options,
                                                 record.deadline, std::move(on_done))
      : dice.chance(0.5)
          ? session.call(method, record.request(), options, std::move(on_done))
          : session.call(method, any_buffer(member, record.request()), options, std::move(on_done));
  if (!id.ok()) {
    const Time now = member.now();
    const std::optional<std::uint64_t> limit = member.setting("max_pending_calls");
    if (limit && member.endpoint() != nullptr &&
        member.endpoint()->counters().pending_calls >= *limit) {
      ledger_.faults().add(
          {.kind = FaultKind::kCallLimit, .host = member.address(), .from = now, .until = now});
    }
    ledger_.refused(record, cause_of(id.status()), now);
    if (*shared_then) (*shared_then)();
    return;
  }
  member.calls.push_back({session, *id, &record});
  if (member.calls.size() > kRememberedCalls) member.calls.pop_front();
}

void Workload::cancel(Member& member) {
  if (member.calls.empty()) return;
  const KnownCall& call = stage_.dice.pick(member.calls);
  stage_.note(member.address(), " cancels call ", call.record->index);
  call.record->was_cancelled = true;
  call.record->cargo.has_stream() ? call.record->cargo.cancel_stream()
                                  : call.session.cancel(call.id);
}

bool Workload::is_idle() const {
  return ledger_.pending() == 0 && std::ranges::all_of(cast_, [](const Member& member) {
           return member.deferred_requests == 0;
         });
}

void Workload::check_nothing_is_left() {
  for (const Member& member : cast_) {
    const Counters counters = member.endpoint()->counters();
    const auto check_none = [&](std::uint64_t count, std::string_view what) {
      stage_.require(count == 0, member.address(), " has ", count, " ", what);
    };
    check_none(counters.pending_calls, "calls left");
    check_none(counters.pending_requests, "requests left");
    check_none(counters.buffers_in_use, "buffers left");
    check_none(counters.receive_budget_used_bytes, "bytes of its budget taken");
    stage_.require(counters.malformed_packets <= member.garbled_datagrams, member.address(),
                   " has malformed packets from sound peers");
    stage_.count("unauthenticated_packets", counters.unauthenticated_packets);
    stage_.count("retransmissions", counters.retransmissions);
    stage_.count("duplicate_requests", counters.duplicate_requests);
    stage_.count("messages_delayed", counters.messages_delayed);
    stage_.count("messages_evicted", counters.messages_evicted);
    stage_.count("marked_packets", counters.marked_packets);
    stage_.count_transfers(counters);
  }
}

void Workload::react(Member& member) {
  if (!is_winding_down_ && stage_.dice.chance(0.12)) act(member);
}

MsgBuf Workload::any_buffer(const Member& member, Bytes bytes) {
  if (member.endpoint() == nullptr || stage_.dice.chance(0.5)) {
    const Body lent = stage_.memory.body(bytes);
    return MsgBuf::wrap(lent.empty() ? Bytes() : lent.pieces()[0], [lent] {});
  }
  MsgBuf buffer = member.endpoint()->allocate(bytes.size()).value();
  std::ranges::copy(bytes, buffer.data());
  return buffer;
}

void Workload::handle(Member& member, Request& request) {
  const CallRecord* record =
      ledger_.executed(request.payload(), request.time_left(), member.address(), member.now());
  if (record == nullptr) return;
  SessionEnd& caller = *record->session;
  SessionEnd& callee = end_of(member, request.session(), !caller.is_accepted);
  FaultLog::pair(caller, callee);
  react(member);
  record->cargo.take_request(request);
  if (const std::optional<Stream> stream = request.stream()) {
    return record->cargo.run_callee(*stream, defer(member, request, *record));
  }
  switch (record->plan) {
    case Plan::kAnswerSlowly:
      member.stall(stage_.dice.any_scale(stage_.peer_timeout / (stage_.is_gentle ? 200 : 4)),
                   ledger_.faults());
      [[fallthrough]];
    case Plan::kAnswer:
      return answer(member, request, *record);
    case Plan::kAnswerLater:
      return stage_.network().schedule(stage_.dice.any_scale(mix_.longest_deferral),
                                       defer(member, request, *record));
    case Plan::kCallBackFirst: {
      const Session back = request.session();
      const std::optional<Duration> timeout = request.time_left();
      CallRecord nested = any_call(member);
      // Nested calls that each wait for a slot which another holds would deadlock.
      nested.plan = Plan::kAnswer;
      return call(member, back, callee, std::move(nested), timeout.value_or(stage_.peer_timeout),
                  defer(member, request, *record));
    }
    case Plan::kAnswerTooMuch:
      return request.respond(Buffer(*member.options.max_message_bytes + 1));
    case Plan::kFail:
      return request.fail(absl::NotFoundError(std::string(stage_.dice.any_scale(5000), 'x')));
    case Plan::kThrow:
      throw std::runtime_error("as planned");
    case Plan::kUnknownMethod:
      return stage_.require(false, "call ", record->index, " reached another method's handler");
    case Plan::kDrop:
      return;
  }
}

absl::AnyInvocable<void()> Workload::defer(Member& member, Request& request,
                                           const CallRecord& call) {
  ++member.deferred_requests;
  return [this, &member, &call, kept = std::move(request)]() mutable {
    --member.deferred_requests;
    stage_.require(same_bytes(kept.payload(), call.request()), "call ", call.index,
                   " lost its request while it was deferred");
    answer(member, kept, call);
  };
}

void Workload::answer(const Member& member, Request& request, const CallRecord& call) {
  stage_.note("call ", call.index, " is answered");
  if (stage_.dice.chance(0.5)) return request.respond(call.response());
  request.respond(any_buffer(member, call.response()));
}

void Workload::on_event(Member& member, const SessionEvent& event) {
  const bool is_connect = event.kind == SessionEvent::Kind::kConnected;
  stage_.note(member.address(), " sees a session with ", event.session.peer(),
              is_connect ? " connect" : " end ", event.status.message());
  if (is_connect) {
    stage_.require(event.session.peer_identity().name.empty() != stage_.is_sealed(),
                   "a session connected with the wrong security");
  } else {
    ledger_.session_ended(end_of(member, event.session, event.accepted),
                          cause_of(event.session.status()), member.now());
  }

  const auto known = std::ranges::find(member.sessions, event.session, &KnownSession::session);
  if (known != member.sessions.end()) {
    stage_.require(!known->has_ended && !(is_connect && known->end->has_connected),
                   "a session's events came twice or out of order");
    (is_connect ? known->end->has_connected : known->has_ended) = true;
  } else if (is_connect && event.accepted) {
    SessionEnd& end = ledger_.faults().add_session({.host = member.address(),
                                                    .peer = event.session.peer(),
                                                    .is_accepted = true,
                                                    .opened_at = stage_.network().now(),
                                                    .has_connected = true});
    member.sessions.push_back({event.session, &end});
  }
  react(member);
}

}  // namespace rpc::test::scenarios
