// The rules that say what limited a run. docs/why-slow.md describes each.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "report/report.h"

namespace rpc::bench {
namespace {

// The thresholds, as shares of the measured time, of the packets or of the calls.
constexpr double kHeldShare = 0.2;
constexpr double kBusyShare = 0.9;
constexpr double kFullLinkShare = 0.85;
constexpr double kCpuWaitShare = 0.1;
constexpr double kResentShare = 0.001;
constexpr double kSlotWaitShare = 0.1;
constexpr double kMissedRateShare = 0.1;
// A TLB covers about this much memory in 4 KiB pages.
constexpr std::uint64_t kLargePoolBytes = 16 << 20;

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

double time_share(Duration part, const ThreadRecord& thread) {
  return std::min(1.0, share(part.count(), thread.tally.elapsed.count()));
}

double throttled_share(const ThreadRecord& thread) {
  return time_share(thread.cpu_wait.throttled, thread);
}

Duration held_by_rate(const SessionStats& stats, const ThreadRecord& /*thread*/) {
  return stats.rate_limited;
}

// A receiver grants no further ahead than its window. So when a session sends most of a window in
// each round trip, its waits for grants are due to the window and not to a slow receiver.
Duration held_by_grants(const SessionStats& stats, const ThreadRecord& thread) {
  const double in_flight =
      static_cast<double>(stats.bytes_sent) * time_share(stats.smoothed_rtt, thread);
  const bool fills_window = 2 * in_flight > static_cast<double>(stats.max_window_bytes);
  return fills_window ? Duration::zero() : stats.grant_limited;
}

Duration held_by_window(const SessionStats& stats, const ThreadRecord& thread) {
  return stats.window_limited + stats.grant_limited - held_by_grants(stats, thread);
}

// The thread with the highest score under some rule.
struct Worst {
  double score = 0;
  /// How many threads scored above zero.
  int count = 0;
  const ProcessRecord* process = nullptr;
  const ThreadRecord* thread = nullptr;

  std::ptrdiff_t index() const { return thread - process->threads.data(); }
  std::string name() const { return fmt::format("thread {} of process {}", index(), process->id); }
};

class Findings {
 public:
  explicit Findings(const RunRecord& run) : run_(run), total_(total_of(run)) {
    too_short();
    overloaded();
    debug_build();
    const bool is_throttled = cpu_quota();
    oversubscribed_cpus();
    cpu_contention();
    numa_mismatch();
    receive_overrun();
    retransmissions();
    cpu_bound();
    // Senders must wait for a full link or a throttled process, and how they wait adds nothing.
    if (!link_bound() && !is_throttled) {
      rate_limited();
      window_limited();
      grant_limited();
      reader_limited();
    }
    slot_limited();
    direct_fallback();
    no_hugepages();
  }

  Json list = Json::array();

 private:
  void too_short() {
    const Worst starved = worst_thread([](const ThreadRecord& thread) {
      // A longer run would not help calls that the server never answers, or that overload ends.
      const Tally& tally = thread.tally;
      return !thread.traffic.empty() && !thread.calls_are_deferred &&
             tally.completed + tally.refused + tally.missed_deadline == 0;
    });
    if (starved.count == 0 || !run_.errors.empty()) return;
    add("too_short",
        "In the measured time, {} of the calling threads completed no call. Raise --test_ms{}.",
        starved.count, has_flag("calls") ? ", or count calls with --calls" : "");
    evidence(starved, {{"threads_without_calls", starved.count}});
  }

  void overloaded() {
    const double offered = setting<double>("rate");
    const std::vector<std::string_view> names = run_.traffic_names();
    // --rate can be checked only if the record has every caller, and all called the whole time.
    const bool is_whole_load =
        setting<std::int64_t>("num_processes") == std::ssize(run_.processes) &&
        setting<std::int64_t>("calls") == 0 && setting<double>("stagger_ms") == 0;
    if (offered == 0 || names.empty() || !is_whole_load || !run_.errors.empty()) return;
    const Tally main = total_of(run_, names.front());
    // Calls sent in the last round trip cannot finish in time. The standard deviation of a Poisson
    // count is its square root.
    const double due = offered * std::max(to_seconds(main.elapsed - main.rtt.quantile(0)), 0.0);
    const double missed = due - static_cast<double>(main.completed);
    if (missed <= std::max(kMissedRateShare * due, 4 * std::sqrt(due))) return;
    const double reached = main.per_second(main.completed);
    add("overloaded", "Of the {:.0f} calls a second that --rate offered, {:.0f} completed{}",
        offered, reached,
        main.counts_overload()
            ? " in time. Lower --rate, or raise --timeout_ms."
            : ", so latency is the age of a growing backlog. Lower --rate. If nothing else is "
              "saturated, let more calls be outstanding with --window_size or --concurrency.");
    evidence({{"offered_rpcs_per_second", offered}, {"rpcs_per_second", reached}});
  }

  void debug_build() {
    for (const ProcessRecord& process : run_.processes) {
      const std::string type = value_of<std::string>(process.build, "type").value_or("none");
      const auto sanitizers = value_of<std::string>(process.build, "sanitizers").value_or("");
      if (is_simulated() || (type.starts_with("Rel") && sanitizers.empty())) continue;
      add("debug_build",
          "Process {} is not built for speed (build type {}{}{}). Configure with "
          "-DCMAKE_BUILD_TYPE=Release and no sanitizer.",
          process.id, type, sanitizers.empty() ? "" : ", sanitizers ", sanitizers);
      return evidence({{"process", process.id}, {"type", type}, {"sanitizers", sanitizers}});
    }
  }

  bool cpu_quota() {
    const Worst worst = worst_thread(throttled_share);
    if (worst.score < kCpuWaitShare) return false;
    const int process = worst.process->id;
    const double cpus = value_of<double>(worst.process->host, "cpu_quota").value_or(0);
    add("cpu_quota",
        "Process {} has a cgroup quota of {:.3g} CPUs, which ran out in {:.0f}% of its periods. "
        "That stops all its threads until the next one. Raise the quota (a container's CPU limit), "
        "run fewer threads, or spin less with --wait epoll --spin_us 0.",
        process, cpus, 100 * worst.score);
    evidence({{"process", process}, {"cpu_quota", cpus}, {"throttled_fraction", worst.score}});
    return true;
  }

  void oversubscribed_cpus() {
    const Worst worst = worst_thread(&ThreadRecord::shares_cpu);
    if (worst.count == 0) return;
    add("oversubscribed_cpus",
        "CPUs are shared by {} of the run's threads, so the figures include waiting for the "
        "scheduler. Run fewer threads, or give each its own CPU with {}.",
        worst.count, has_flag("cpus") ? "--cpus (under mpirun, --bind-to none)" : "taskset");
    evidence(worst, {{"threads_sharing", worst.count}, {"cpu", worst.thread->cpu}});
  }

  void cpu_contention() {
    const Worst worst = worst_thread([](const ThreadRecord& thread) {
      // The kernel also counts these two causes as waiting, but they have their own findings.
      if (thread.shares_cpu || throttled_share(thread) >= kCpuWaitShare) return 0.0;
      return time_share(thread.cpu_wait.ready, thread);
    });
    if (worst.score < kCpuWaitShare) return;
    const int cpu = worst.thread->cpu;
    add("cpu_contention",
        "Other programs had {} for {:.0f}% of the time that {} wanted to run. Stop them, or choose "
        "idle CPUs with {}.",
        cpu >= 0 ? fmt::format("CPU {}", cpu) : "the CPUs", 100 * worst.score, worst.name(),
        way_to_pin());
    evidence(worst, {{"waiting_fraction", worst.score}});
  }

  void numa_mismatch() {
    const auto device_node = [](const ThreadRecord& thread) {
      return value_of<std::int64_t>(thread.facts, "numa_node").value_or(-1);
    };
    const auto is_remote = [](const ThreadRecord& thread, std::int64_t node) {
      return node >= 0 && thread.cpu_numa_node >= 0 && node != thread.cpu_numa_node;
    };
    const Worst worst = worst_thread([&](const ThreadRecord& thread) {
      return is_remote(thread, device_node(thread)) || is_remote(thread, thread.memory_numa_node);
    });
    if (worst.count == 0) return;
    const ThreadRecord& thread = *worst.thread;
    const bool is_device = is_remote(thread, device_node(thread));
    const std::int64_t node = is_device ? device_node(thread) : thread.memory_numa_node;
    add("numa_mismatch",
        "The CPU of {} is on NUMA node {}, but its {} is on node {}. Pass --numa_node {}, or "
        "choose that node's CPUs with {}.",
        worst.name(), thread.cpu_numa_node, is_device ? "device" : "memory", node, node,
        way_to_pin());
    evidence(worst, {{"cpu_numa_node", thread.cpu_numa_node},
                     {"memory_numa_node", thread.memory_numa_node},
                     {"device_numa_node", device_node(thread)}});
  }

  void receive_overrun() {
    const Worst worst = highest(&Counters::receive_overruns);
    if (worst.count == 0) return;
    add("receive_overrun",
        "The receive queue of {} overflowed and lost {:.0f} packets. Enlarge it (on udp, "
        "net.core.rmem_max caps it), lower --receive_window_bytes, or shorten the handlers.",
        worst.name(), worst.score);
    evidence(worst, {{"receive_overruns", counters_.receive_overruns}});
  }

  void retransmissions() {
    const double resent = share(counters_.retransmissions, counters_.packets_sent);
    if (resent < kResentShare) return;
    const char* cause =
        "Look at the drop counters of the switches and NICs, and keep a controller on";
    if (counters_.injected_drops > 0) {
      cause = "--drop_prob is discarding packets";
    } else if (value_of<std::int64_t>(run_.network, "packets_lost") > 0) {
      cause = "--sim_loss is discarding packets";
    } else if (value_of<std::int64_t>(run_.network, "switch_drops") > 0) {
      cause = "A switch's buffer overflowed: keep a controller on, or raise --sim_buffer_bytes";
    } else if (2 * counters_.spurious_retransmissions > counters_.retransmissions) {
      cause = "Most had only been late: look for reordering or for threads that lose their CPU";
    } else if (counters_.receive_overruns > 0) {
      cause = "A receive queue overflowed";
    }
    add("retransmissions", "{:.2f}% of the packets were sent again. {}.", 100 * resent, cause);
    evidence({{"retransmissions", counters_.retransmissions},
              {"spurious_retransmissions", counters_.spurious_retransmissions},
              {"injected_drops", counters_.injected_drops},
              {"packets_sent", counters_.packets_sent}});
  }

  void cpu_bound() {
    // With one call at a time nothing queues, so a busy loop is just the latency being measured.
    if (has_one_call_at_a_time()) return;
    const Worst worst = worst_thread([](const ThreadRecord& thread) {
      // Under a CPU quota, the advice to add threads would only use the quota up sooner.
      if (throttled_share(thread) >= kCpuWaitShare) return 0.0;
      return time_share(Duration(thread.tally.counters.busy_ns), thread);
    });
    if (worst.score < kBusyShare) return;
    add("cpu_bound",
        "The event loop of {} had work for {:.0f}% of the time. Add threads on that side, or spend "
        "less on each call: shorter handlers, --packing on, a larger --mtu.",
        worst.name(), 100 * worst.score);
    evidence(worst, {{"busy_fraction", worst.score}});
  }

  bool link_bound() {
    const Worst busiest = worst_thread([](const ThreadRecord& thread) {
      const double speed = value_of<double>(thread.facts, "link_gbps").value_or(0);
      const Counters& own = thread.tally.counters;
      // A direct transfer uses the link without datagrams, and only its receiver counts it.
      const std::uint64_t bytes = std::max(own.bytes_sent, own.bytes_received + own.direct_bytes);
      return speed > 0 ? thread.tally.gbps(bytes) / speed : 0;
    });
    const double used =
        value_of<double>(run_.network, "bottleneck_utilization").value_or(busiest.score);
    if (used < kFullLinkShare) return false;
    add("link_bound",
        "The busiest link was in use for {:.0f}% of the time. Only a faster link, or a larger "
        "--mtu with its fewer headers, can add much.",
        100 * used);
    evidence({{"used_fraction", used}});
    return true;
  }

  void rate_limited() {
    const auto [worst, session] = most_held(held_by_rate);
    if (worst.score < kHeldShare) return;
    const double rate = session->stats.rate_gbps;
    add("rate_limited",
        "Pacing held back the session from {} to {} for {:.0f}% of the time{}. If you set "
        "--rate_limit_gbps or a throttle, raise it. Otherwise the controller ({}) saw congestion: "
        "compare with --cc none.",
        worst.name(), session->peer, 100 * worst.score,
        rate > 0 ? fmt::format(", last at {:.3g} Gbit/s", rate) : "", session->stats.cc);
    evidence(worst, {{"held_fraction", worst.score}});
    if (rate > 0) evidence({{"rate_gbps", rate}});
  }

  void window_limited() {
    const auto [worst, session] = most_held(held_by_window);
    if (worst.score < kHeldShare) return;
    const SessionStats& stats = session->stats;
    add("window_limited",
        "The session from {} to {} waited on its window of {} bytes for {:.0f}% of the time. {}.",
        worst.name(), session->peer, stats.window_bytes, 100 * worst.score,
        stats.window_bytes < stats.max_window_bytes
            ? fmt::format("The controller ({}) chose it: compare with --cc none", stats.cc)
            : "It is the peer's limit. Raise --receive_window_bytes, unless the peer's CPU or the "
              "link is already full");
    evidence(worst, {{"held_fraction", worst.score},
                     {"window_bytes", stats.window_bytes},
                     {"max_window_bytes", stats.max_window_bytes}});
  }

  void grant_limited() {
    // A sender counts the duration of a direct transfer as a wait for grants, although nothing is
    // delayed. In a sender's own record, such transfers show only as payload beyond its datagrams.
    const bool is_mostly_direct = std::max(counters_.direct_bytes, total_.payload_bytes) >
                                  2 * (counters_.bytes_sent + counters_.bytes_received);
    if (is_mostly_direct && counters_.messages_delayed == 0) return;
    const auto [worst, session] = most_held(held_by_grants);
    if (worst.score < kHeldShare) return;
    add("grant_limited",
        "The session from {} to {} waited for the receiver's permission for {:.0f}% of the time. "
        "Unless the receiver is short of CPU, raise its --receive_window_bytes, or "
        "--receive_budget_bytes if it counts messages_delayed.",
        worst.name(), session->peer, 100 * worst.score);
    evidence(worst, {{"held_fraction", worst.score}});
  }

  void reader_limited() {
    const auto window_of = [](const ThreadRecord& thread) {
      return value_of<std::int64_t>(thread.settings, "stream_window_bytes").value_or(0);
    };
    const bool writes_throughout =
        run_.workload == "stream" && setting<std::int64_t>("calls") == 0 && run_.errors.empty();
    const Worst worst = worst_thread([&](const ThreadRecord& thread) {
      const Counters& own = thread.tally.counters;
      // A wait is counted when it begins. One that began in the warm-up shows only in that the
      // writer sent less than a window.
      const bool is_stalled = writes_throughout && !thread.traffic.empty() &&
                              std::cmp_less(own.bytes_sent, window_of(thread)) &&
                              own.rate_limited_ns + own.window_limited_ns == 0;
      // A stream that is always held back waits at least once for each window that it sends.
      return is_stalled ? 1 : share(own.stream_credit_waits * window_of(thread), own.bytes_sent);
    });
    if (worst.score < kHeldShare) return;
    add("reader_limited",
        "The streams of {} were held back by their readers. Unless a reader is short of CPU, raise "
        "--stream_window_bytes to cover the round trip.",
        worst.name());
    evidence(worst, {{"stream_credit_waits", worst.thread->tally.counters.stream_credit_waits},
                     {"stream_window_bytes", window_of(*worst.thread)}});
  }

  void slot_limited() {
    const double waited = std::min(1.0, share(counters_.slot_waits, counters_.calls_started));
    if (waited < kSlotWaitShare) return;
    add("slot_limited",
        "{:.0f}% of the calls queued at the caller because their session had no free slot. Raise "
        "--slots, or spread the calls over more sessions.",
        100 * waited);
    evidence({{"slot_waits", counters_.slot_waits}, {"calls_started", counters_.calls_started}});
  }

  void direct_fallback() {
    const Worst worst = highest(&Counters::direct_fallbacks);
    if (worst.count == 0) return;
    add("direct_fallback",
        "Large messages came to {} in datagrams, because it could not read them from their "
        "sender's memory. On shm, the processes need one user, one PID namespace and a "
        "kernel.yama.ptrace_scope of 0. With RDMA, a queue pair could not be made, or failed.",
        worst.name());
    evidence(worst, {{"direct_fallbacks", counters_.direct_fallbacks},
                     {"direct_transfers", counters_.direct_transfers}});
  }

  void no_hugepages() {
    const Worst worst = worst_thread([](const ThreadRecord& thread) {
      return thread.tally.counters.pool_bytes - thread.tally.counters.pool_hugepage_bytes;
    });
    if (is_simulated() || worst.score < kLargePoolBytes) return;
    const Counters& own = worst.thread->tally.counters;
    add("no_hugepages",
        "{:.0f} MiB of the buffers of {} are not on reserved hugepages, so copies and DMA may miss "
        "the TLB. Reserve some with sysctl vm.nr_hugepages, and leave --hugepages on.",
        worst.score / (1 << 20), worst.name());
    evidence(worst,
             {{"pool_bytes", own.pool_bytes}, {"pool_hugepage_bytes", own.pool_hugepage_bytes}});
  }

  template <typename... Args>
  void add(const char* code, fmt::format_string<Args...> message, Args&&... args) {
    list.push_back(
        {{"code", code}, {"message", fmt::format(message, std::forward<Args>(args)...)}});
  }

  // Attaches the figures behind the finding that was added last.
  void evidence(const Json& figures) { list.back()["evidence"].update(figures); }

  void evidence(const Worst& worst, const Json& figures) {
    evidence({{"process", worst.process->id}, {"thread", worst.index()}});
    evidence(figures);
  }

  // Returns zero if the run has no such setting.
  template <typename T>
  T setting(std::string_view name) const {
    const auto entry = std::ranges::find(run_.config, name, &ConfigEntry::name);
    const T* value =
        entry != run_.config.end() && entry->value ? std::get_if<T>(&*entry->value) : nullptr;
    return value != nullptr ? *value : T();
  }

  // Advice must not name a flag that the program lacks, and the apps have fewer than rpc-bench.
  bool has_flag(std::string_view name) const {
    return std::ranges::count(run_.config, name, &ConfigEntry::name) > 0;
  }

  std::string_view way_to_pin() const { return has_flag("cpus") ? "--cpus" : "taskset"; }
  bool is_simulated() const { return !run_.network.empty(); }

  bool has_one_call_at_a_time() const {
    if (run_.workload != "latency" || setting<double>("rate") > 0) return false;
    const int callers = worst_thread([](auto& thread) { return !thread.traffic.empty(); }).count;
    // A server that reports only on itself has no caller in its record.
    return callers > 0 ? callers == 1 : setting<std::int64_t>("num_processes") == 2;
  }

  Worst worst_thread(const std::function<double(const ThreadRecord&)>& score_of) const {
    Worst worst;
    for (const ProcessRecord& process : run_.processes) {
      for (const ThreadRecord& thread : process.threads) {
        const double score = score_of(thread);
        worst.count += score > 0 ? 1 : 0;
        if (score > worst.score) worst = {score, worst.count, &process, &thread};
      }
    }
    return worst;
  }

  Worst highest(std::uint64_t Counters::* counter) const {
    return worst_thread([=](const ThreadRecord& thread) { return thread.tally.counters.*counter; });
  }

  // The session that `cause` held back for the largest share of the time.
  std::pair<Worst, const SessionRecord*> most_held(decltype(&held_by_rate) cause) const {
    const auto longest = [&](const ThreadRecord& thread) {
      return &*std::ranges::max_element(thread.sessions, {}, [&](const SessionRecord& session) {
        return cause(session.stats, thread);
      });
    };
    const Worst worst = worst_thread([&](const ThreadRecord& thread) {
      return thread.sessions.empty() ? 0
                                     : time_share(cause(longest(thread)->stats, thread), thread);
    });
    return {worst, worst.count == 0 ? nullptr : longest(*worst.thread)};
  }

  const RunRecord& run_;
  const Tally total_;
  const Counters& counters_ = total_.counters;
};

}  // namespace

Json find_limits(const RunRecord& run) { return Findings(run).list; }

}  // namespace rpc::bench
