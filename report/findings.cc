#include "report/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "report/sessions.h"

namespace rpc::bench {
namespace {

// Shares of the measured time, or of the packets sent.
constexpr double kHeldShare = 0.2;
constexpr double kBusyShare = 0.9;
constexpr double kFullLinkShare = 0.85;
constexpr double kCpuWaitShare = 0.1;
constexpr double kResentShare = 0.001;
constexpr double kSlotWaitShare = 0.1;
constexpr double kMissedRateShare = 0.1;
// A TLB covers about this much in ordinary pages.
constexpr std::uint64_t kLargePoolBytes = 16 << 20;

using Verdict = std::optional<Finding>;

Value count_value(std::uint64_t count) { return static_cast<std::int64_t>(count); }

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

double share(Duration part, Duration whole) {
  return whole.count() <= 0 ? 0 : to_seconds(part) / to_seconds(whole);
}

double throttled_share(const ThreadRecord& thread) {
  return std::min(1.0, share(thread.cpu_wait.throttled, thread.tally.elapsed));
}

// A receiver grants no further ahead than its window. So a session that sends most of a window in
// each round trip waits for grants because of that window, and not because the receiver is behind.
bool fills_its_window(const SessionStats& stats, Duration elapsed) {
  const double in_flight =
      static_cast<double>(stats.bytes_sent) * share(stats.smoothed_rtt, elapsed);
  return 2 * in_flight > static_cast<double>(stats.max_window_bytes);
}

Duration held_by_rate(const SessionStats& stats, Duration /*elapsed*/) {
  return stats.rate_limited;
}

Duration held_by_grants(const SessionStats& stats, Duration elapsed) {
  return fills_its_window(stats, elapsed) ? Duration::zero() : stats.grant_limited;
}

Duration held_by_window(const SessionStats& stats, Duration elapsed) {
  return stats.window_limited + stats.grant_limited - held_by_grants(stats, elapsed);
}

// The thread with the highest score, and how many scored above zero.
struct Worst {
  double score = 0;
  std::int64_t scored = 0;
  std::int64_t process = 0;
  std::int64_t index = 0;
  const ThreadRecord* thread = nullptr;

  std::string name() const { return fmt::format("thread {} of process {}", index, process); }

  std::vector<Fact> evidence(std::vector<Fact> facts) const {
    facts.insert(facts.begin(), {{"process", process}, {"thread", index}});
    return facts;
  }
};

class Inspection {
 public:
  explicit Inspection(const RunRecord& run) : run_(run), total_(total_of(run)) {}

  Verdict oversubscribed_cpus() const {
    const Worst worst = worst_thread([](const ThreadRecord& thread) { return thread.shares_cpu; });
    if (worst.thread == nullptr) return {};
    return Finding{
        "oversubscribed_cpus",
        fmt::format("CPUs are shared by {} of the run's threads, so the figures include "
                    "waiting for the scheduler. Run fewer threads, or give each its own CPU with "
                    "{}.",
                    worst.scored,
                    has_flag("cpus") ? "--cpus (under mpirun, --bind-to none)" : "taskset"),
        worst.evidence(
            {{"threads_sharing", worst.scored}, {"cpu", std::int64_t{worst.thread->cpu}}})};
  }

  Verdict cpu_quota() const {
    const Worst worst = worst_thread(throttled_share);
    if (worst.score < kCpuWaitShare) return {};
    const auto process = std::ranges::find(run_.processes, worst.process, &ProcessRecord::id);
    const double cpus = value_of<double>(process->host, "cpu_quota").value_or(0);
    return Finding{
        "cpu_quota",
        fmt::format("Process {} has a cgroup quota of {:.3g} CPUs, which ran out in {:.0f}% of its "
                    "periods. That stops all its threads until the next one. Raise the quota (a "
                    "container's CPU limit), run fewer threads, or spin less with --wait epoll "
                    "--spin_us 0.",
                    worst.process, cpus, 100 * worst.score),
        {{"process", worst.process}, {"cpu_quota", cpus}, {"throttled_fraction", worst.score}}};
  }

  Verdict cpu_contention() const {
    const Worst worst = worst_thread([](const ThreadRecord& thread) {
      // The kernel counts those as waiting too.
      if (thread.shares_cpu || throttled_share(thread) >= kCpuWaitShare) return 0.0;
      return share(thread.cpu_wait.ready, thread.tally.elapsed);
    });
    if (worst.score < kCpuWaitShare) return {};
    const int cpu = worst.thread->cpu;
    return Finding{"cpu_contention",
                   fmt::format("Other programs had {} for {:.0f}% of the time that {} wanted "
                               "to run. Stop them, or choose idle CPUs with {}.",
                               cpu >= 0 ? fmt::format("CPU {}", cpu) : "the CPUs",
                               100 * worst.score, worst.name(), way_to_pin()),
                   worst.evidence({{"waiting_fraction", worst.score}})};
  }

  Verdict debug_build() const {
    for (const ProcessRecord& process : run_.processes) {
      const std::string type = value_of<std::string>(process.build, "type").value_or("none");
      const std::string sanitizers =
          value_of<std::string>(process.build, "sanitizers").value_or("");
      if (is_simulated() || (type.starts_with("Rel") && sanitizers.empty())) continue;
      return Finding{
          "debug_build",
          fmt::format("Process {} is not built for speed (build type {}{}{}). Configure with "
                      "-DCMAKE_BUILD_TYPE=Release and no sanitizer.",
                      process.id, type, sanitizers.empty() ? "" : ", sanitizers ", sanitizers),
          {{"process", std::int64_t{process.id}}, {"type", type}, {"sanitizers", sanitizers}}};
    }
    return {};
  }

  Verdict link_bound() const {
    const Worst busiest = worst_thread([](const ThreadRecord& thread) {
      const double speed = value_of<double>(thread.facts, "link_gbps").value_or(0);
      const Counters& counters = thread.tally.counters;
      // A direct transfer uses the link too, but has no datagrams. Only its receiver counts it.
      const std::uint64_t bytes =
          std::max(counters.bytes_sent, counters.bytes_received + counters.direct_bytes);
      return speed > 0 ? thread.tally.gbps(bytes) / speed : 0;
    });
    const double used =
        value_of<double>(run_.network, "bottleneck_utilization").value_or(busiest.score);
    if (used < kFullLinkShare) return {};
    return Finding{"link_bound",
                   fmt::format("The busiest link was in use for {:.0f}% of the time. Only a faster "
                               "link, or a larger --mtu with its fewer headers, can add much.",
                               100 * used),
                   {{"used_fraction", used}}};
  }

  Verdict rate_limited() const {
    const auto [worst, session] = most_held(held_by_rate);
    if (worst.score < kHeldShare) return {};
    const double rate = session->stats.rate_gbps;
    std::vector<Fact> evidence{{"held_fraction", worst.score}};
    if (rate > 0) evidence.push_back({"rate_gbps", rate});
    return Finding{
        "rate_limited",
        fmt::format(
            "Pacing held back the session from {} to {} for {:.0f}% of the time{}. If you set "
            "--rate_limit_gbps or a throttle, raise it. Otherwise the controller ({}) saw "
            "congestion: compare with --cc none.",
            worst.name(), session->peer, 100 * worst.score,
            rate > 0 ? fmt::format(", last at {:.3g} Gbit/s", rate) : "", session->stats.cc),
        worst.evidence(std::move(evidence))};
  }

  Verdict window_limited() const {
    const auto [worst, session] = most_held(held_by_window);
    if (worst.score < kHeldShare) return {};
    const SessionStats& stats = session->stats;
    const std::string advice =
        stats.window_bytes < stats.max_window_bytes
            ? fmt::format("The controller ({}) chose it: compare with --cc none", stats.cc)
            : "It is the peer's limit. Raise --receive_window_bytes, unless the peer's CPU or the "
              "link is already full";
    return Finding{
        "window_limited",
        fmt::format("The session from {} to {} waited on its window of {} bytes for "
                    "{:.0f}% of the time. {}.",
                    worst.name(), session->peer, stats.window_bytes, 100 * worst.score, advice),
        worst.evidence({{"held_fraction", worst.score},
                        {"window_bytes", count_value(stats.window_bytes)},
                        {"max_window_bytes", count_value(stats.max_window_bytes)}})};
  }

  Verdict grant_limited() const {
    // A sender also counts the time in which its receiver reads from its memory as such a wait.
    if (is_mostly_direct() && total_.counters.messages_delayed == 0) return {};
    const auto [worst, session] = most_held(held_by_grants);
    if (worst.score < kHeldShare) return {};
    return Finding{
        "grant_limited",
        fmt::format(
            "The session from {} to {} waited for the receiver's permission for {:.0f}% of the "
            "time. Unless the receiver is short of CPU, raise its --receive_window_bytes, or "
            "--receive_budget_bytes if it counts messages_delayed.",
            worst.name(), session->peer, 100 * worst.score),
        worst.evidence({{"held_fraction", worst.score}})};
  }

  Verdict reader_limited() const {
    const auto window_of = [](const ThreadRecord& thread) {
      return value_of<std::int64_t>(thread.settings, "stream_window_bytes").value_or(0);
    };
    const bool never_rests =
        run_.workload == "stream" && setting<std::int64_t>("calls") == 0 && run_.errors.empty();
    const Worst worst = worst_thread([&](const ThreadRecord& thread) {
      const Counters& counters = thread.tally.counters;
      // A wait is counted as it begins, so one that outlasts the measured time shows only as
      // silence.
      const bool is_stalled = never_rests && !thread.traffic.empty() &&
                              std::cmp_less(counters.bytes_sent, window_of(thread)) &&
                              counters.rate_limited_ns + counters.window_limited_ns == 0;
      // A stream that is always held back waits at least once for each window that it sends.
      return is_stalled
                 ? 1
                 : share(counters.stream_credit_waits * window_of(thread), counters.bytes_sent);
    });
    if (worst.score < kHeldShare || must_wait()) return {};
    const std::uint64_t waits = worst.thread->tally.counters.stream_credit_waits;
    return Finding{
        "reader_limited",
        fmt::format("The streams of {} were held back by their readers. Unless a reader is short "
                    "of CPU, raise --stream_window_bytes to cover the round trip.",
                    worst.name()),
        worst.evidence({{"stream_credit_waits", count_value(waits)},
                        {"stream_window_bytes", window_of(*worst.thread)}})};
  }

  Verdict direct_fallback() const {
    const Worst worst = worst_thread(
        [](const ThreadRecord& thread) { return thread.tally.counters.direct_fallbacks; });
    if (worst.thread == nullptr) return {};
    return Finding{
        "direct_fallback",
        fmt::format("Large messages came to {} in datagrams, because it could not read them from "
                    "their sender's memory. On shm, the processes need one user, one PID namespace "
                    "and a kernel.yama.ptrace_scope of 0. With RDMA, a queue pair could not be "
                    "made, or failed.",
                    worst.name()),
        worst.evidence({{"direct_fallbacks", count_value(total_.counters.direct_fallbacks)},
                        {"direct_transfers", count_value(total_.counters.direct_transfers)}})};
  }

  Verdict slot_limited() const {
    const double waited = share(total_.counters.slot_waits, total_.counters.calls_started);
    if (waited < kSlotWaitShare) return {};
    return Finding{
        "slot_limited",
        fmt::format("{:.0f}% of the calls queued at the caller because their session had "
                    "no free slot. Raise --slots, or spread the calls over more sessions.",
                    100 * std::min(waited, 1.0)),
        {{"slot_waits", count_value(total_.counters.slot_waits)},
         {"calls_started", count_value(total_.counters.calls_started)}}};
  }

  Verdict cpu_bound() const {
    // Then a busy loop is the latency being measured, and no call waits behind another.
    if (has_one_call_at_a_time()) return {};
    const Worst worst = worst_thread([](const ThreadRecord& thread) {
      // More threads would only use the quota up sooner.
      if (throttled_share(thread) >= kCpuWaitShare) return 0.0;
      return std::min(1.0, share(Duration(thread.tally.counters.busy_ns), thread.tally.elapsed));
    });
    if (worst.score < kBusyShare) return {};
    return Finding{"cpu_bound",
                   fmt::format("The event loop of {} had work for {:.0f}% of the time. Add threads "
                               "on that side, or spend less on each call: shorter handlers, "
                               "--packing on, a larger --mtu.",
                               worst.name(), 100 * worst.score),
                   worst.evidence({{"busy_fraction", worst.score}})};
  }

  Verdict retransmissions() const {
    const Counters& counters = total_.counters;
    const double resent = share(counters.retransmissions, counters.packets_sent);
    if (resent < kResentShare) return {};
    const char* cause =
        "Look at the drop counters of the switches and NICs, and keep a controller on";
    if (counters.injected_drops > 0) {
      cause = "--drop_prob is discarding packets";
    } else if (value_of<std::int64_t>(run_.network, "packets_lost") > 0) {
      cause = "--sim_loss is discarding packets";
    } else if (value_of<std::int64_t>(run_.network, "switch_drops") > 0) {
      cause = "A switch's buffer overflowed: keep a controller on, or raise --sim_buffer_bytes";
    } else if (2 * counters.spurious_retransmissions > counters.retransmissions) {
      cause = "Most had only been late: look for reordering or for threads that lose their CPU";
    } else if (counters.receive_overruns > 0) {
      cause = "A receive queue overflowed";
    }
    return Finding{"retransmissions",
                   fmt::format("{:.2f}% of the packets were sent again. {}.", 100 * resent, cause),
                   {{"retransmissions", count_value(counters.retransmissions)},
                    {"spurious_retransmissions", count_value(counters.spurious_retransmissions)},
                    {"injected_drops", count_value(counters.injected_drops)},
                    {"packets_sent", count_value(counters.packets_sent)}}};
  }

  Verdict receive_overrun() const {
    const Worst worst = worst_thread(
        [](const ThreadRecord& thread) { return thread.tally.counters.receive_overruns; });
    if (worst.thread == nullptr) return {};
    return Finding{
        "receive_overrun",
        fmt::format("The receive queue of {} overflowed and lost {:.0f} packets. Enlarge it (on "
                    "udp, net.core.rmem_max caps it), lower --receive_window_bytes, or shorten "
                    "the handlers.",
                    worst.name(), worst.score),
        worst.evidence({{"receive_overruns", count_value(total_.counters.receive_overruns)}})};
  }

  Verdict numa_mismatch() const {
    const auto device_node = [](const ThreadRecord& thread) {
      return value_of<std::int64_t>(thread.facts, "numa_node").value_or(-1);
    };
    const Worst worst = worst_thread([&](const ThreadRecord& thread) {
      const auto is_remote = [&](std::int64_t node) {
        return node >= 0 && thread.cpu_numa_node >= 0 && node != thread.cpu_numa_node;
      };
      return is_remote(device_node(thread)) || is_remote(thread.memory_numa_node);
    });
    if (worst.thread == nullptr) return {};
    const ThreadRecord& thread = *worst.thread;
    const bool device_is_remote =
        device_node(thread) >= 0 && device_node(thread) != thread.cpu_numa_node;
    const std::int64_t node = device_is_remote ? device_node(thread) : thread.memory_numa_node;
    return Finding{"numa_mismatch",
                   fmt::format("The CPU of {} is on NUMA node {}, but its {} is on node {}. Pass "
                               "--numa_node {}, or choose that node's CPUs with {}.",
                               worst.name(), thread.cpu_numa_node,
                               device_is_remote ? "device" : "memory", node, node, way_to_pin()),
                   worst.evidence({{"cpu_numa_node", std::int64_t{thread.cpu_numa_node}},
                                   {"memory_numa_node", std::int64_t{thread.memory_numa_node}},
                                   {"device_numa_node", device_node(thread)}})};
  }

  Verdict no_hugepages() const {
    const Worst worst = worst_thread([](const ThreadRecord& thread) {
      return thread.tally.counters.pool_bytes - thread.tally.counters.pool_hugepage_bytes;
    });
    if (is_simulated() || worst.score < kLargePoolBytes) return {};
    const Counters& counters = worst.thread->tally.counters;
    return Finding{
        "no_hugepages",
        fmt::format("{:.0f} MiB of the buffers of {} are not on reserved hugepages, so copies and "
                    "DMA may miss the TLB. Reserve some with sysctl vm.nr_hugepages, and leave "
                    "--hugepages on.",
                    worst.score / (1 << 20), worst.name()),
        worst.evidence({{"pool_bytes", count_value(counters.pool_bytes)},
                        {"pool_hugepage_bytes", count_value(counters.pool_hugepage_bytes)}})};
  }

  Verdict too_short() const {
    const Worst starved = worst_thread([](const ThreadRecord& thread) {
      // No length of run would help calls that are deferred for good, or lost to overload.
      const Tally& tally = thread.tally;
      return !thread.traffic.empty() && !thread.calls_are_deferred &&
             tally.completed + tally.refused + tally.missed_deadline == 0;
    });
    if (starved.thread == nullptr || !run_.errors.empty()) return {};
    return Finding{
        "too_short",
        fmt::format("In the measured time, {} of the calling threads completed no call. "
                    "Raise --test_ms{}.",
                    starved.scored, has_flag("calls") ? ", or count calls with --calls" : ""),
        starved.evidence({{"threads_without_calls", starved.scored}})};
  }

  Verdict overloaded() const {
    const double offered = setting<double>("rate");
    const std::vector<std::string_view> names = traffic_names(run_);
    // Otherwise some of the callers are not in the record, or call for only part of the time.
    const bool is_whole_load =
        setting<std::int64_t>("num_processes") == std::ssize(run_.processes) &&
        setting<std::int64_t>("calls") == 0 && setting<double>("stagger_ms") == 0;
    if (offered == 0 || names.empty() || !is_whole_load || !run_.errors.empty()) return {};
    const Tally main = total_of(run_, names.front());
    // Calls sent in the last round trip cannot end in time, and a Poisson count varies by its root.
    const Duration round_trip = main.rtt.count() > 0 ? main.rtt.quantile(0) : Duration::zero();
    const double due = offered * to_seconds(std::max(main.elapsed - round_trip, Duration::zero()));
    const double missed = due - static_cast<double>(main.completed);
    if (missed <= std::max(kMissedRateShare * due, 4 * std::sqrt(due))) return {};
    const double reached = main.per_second(main.completed);
    const char* advice =
        main.counts_overload()
            ? " in time. Lower --rate, or raise --timeout_ms."
            : ", so latency is the age of a growing backlog. Lower --rate. If nothing else is "
              "saturated, let more calls be outstanding with --window_size or --concurrency.";
    return Finding{
        "overloaded",
        fmt::format("Of the {:.0f} calls a second that --rate offered, {:.0f} completed{}", offered,
                    reached, advice),
        {{"offered_rpcs_per_second", offered}, {"rpcs_per_second", reached}}};
  }

 private:
  // Zero if the run has no such setting.
  template <typename T>
  T setting(std::string_view name) const {
    const auto entry = std::ranges::find(run_.config, name, &ConfigEntry::name);
    const T* value =
        entry != run_.config.end() && entry->value ? std::get_if<T>(&*entry->value) : nullptr;
    return value != nullptr ? *value : T();
  }

  // rpc-kv and rpc-smr report findings too, and have fewer flags than rpc-bench.
  bool has_flag(std::string_view name) const {
    return std::ranges::count(run_.config, name, &ConfigEntry::name) > 0;
  }

  std::string_view way_to_pin() const { return has_flag("cpus") ? "--cpus" : "taskset"; }

  bool has_one_call_at_a_time() const {
    if (run_.workload != "latency" || setting<double>("rate") > 0) return false;
    const std::int64_t callers =
        worst_thread([](const ThreadRecord& thread) { return !thread.traffic.empty(); }).scored;
    if (callers > 0) return callers == 1;
    // A server that was started by itself has no caller in its record.
    return setting<std::int64_t>("num_processes") == 2 && setting<std::int64_t>("num_threads") == 1;
  }

  bool is_simulated() const { return !run_.network.empty(); }

  // Only a receiver counts direct transfers. A sender's record shows them as payload that was in no
  // datagram.
  bool is_mostly_direct() const {
    const Counters& counters = total_.counters;
    return std::max(counters.direct_bytes, total_.payload_bytes) >
           2 * (counters.bytes_sent + counters.bytes_received);
  }

  // Senders have to wait for a full link or a stopped process, and it is no news by which means.
  bool must_wait() const { return link_bound() || cpu_quota(); }

  template <typename Score>
  Worst worst_thread(Score score_of) const {
    Worst worst;
    for (const ProcessRecord& process : run_.processes) {
      for (const ThreadRecord& thread : process.threads) {
        const auto score = static_cast<double>(score_of(thread));
        worst.scored += score > 0 ? 1 : 0;
        if (score > worst.score) {
          worst = {score, worst.scored, process.id, &thread - process.threads.data(), &thread};
        }
      }
    }
    return worst;
  }

  // The session that one cause held back for the largest share of the time.
  std::pair<Worst, const SessionRecord*> most_held(Duration (*cause)(const SessionStats&,
                                                                     Duration)) const {
    if (must_wait()) return {};
    const auto longest = [&](const ThreadRecord& thread) {
      return &*std::ranges::max_element(thread.sessions, {}, [&](const SessionRecord& session) {
        return cause(session.stats, thread.tally.elapsed);
      });
    };
    const Worst worst = worst_thread([&](const ThreadRecord& thread) {
      if (thread.sessions.empty()) return 0.0;
      const Duration elapsed = thread.tally.elapsed;
      return std::min(1.0, share(cause(longest(thread)->stats, elapsed), elapsed));
    });
    return {worst, worst.thread == nullptr ? nullptr : longest(*worst.thread)};
  }

  const RunRecord& run_;
  Tally total_;
};

}  // namespace

std::vector<Finding> find_limits(const RunRecord& run) {
  const Inspection inspection(run);
  std::vector<Finding> findings;
  for (const auto rule :
       {&Inspection::too_short, &Inspection::overloaded, &Inspection::debug_build,
        &Inspection::cpu_quota, &Inspection::oversubscribed_cpus, &Inspection::cpu_contention,
        &Inspection::numa_mismatch, &Inspection::receive_overrun, &Inspection::retransmissions,
        &Inspection::cpu_bound, &Inspection::link_bound, &Inspection::rate_limited,
        &Inspection::window_limited, &Inspection::grant_limited, &Inspection::reader_limited,
        &Inspection::slot_limited, &Inspection::direct_fallback, &Inspection::no_hugepages}) {
    if (Verdict finding = (inspection.*rule)()) findings.push_back(*std::move(finding));
  }
  return findings;
}

}  // namespace rpc::bench
