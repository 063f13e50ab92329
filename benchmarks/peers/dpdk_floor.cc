// The least that an echo over DPDK's net_memif can cost. Each frame has room for Ethernet, IPv4
// and UDP headers, which nobody writes or reads.
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "benchmarks/peers/echo.h"

namespace rpc::peers {
namespace {

constexpr std::size_t kHeaderBytes = 42;
constexpr std::size_t kBurst = 32;

// A ring is small enough to stay in the cache, but still holds all the frames in flight.
int log2_ring_frames(const Job& job) {
  return std::countr_zero(std::bit_ceil(std::max<std::size_t>(job.in_flight, 256)));
}

void require(bool worked, const std::string& step) {
  if (!worked) throw std::runtime_error("DPDK cannot " + step);
}

class Memif {
 public:
  Memif(const Job& job, const std::string& role, const std::string& socket) {
    const std::size_t payload_bytes = job.test == Test::kBulk
                                          ? std::max(job.frame_bytes, job.message_bytes)
                                          : job.message_bytes * job.messages_per_frame;
    // An odd number of cache lines spreads the buffers over the cache's sets.
    const std::size_t buffer_bytes = ((kHeaderBytes + payload_bytes + 63) / 64 | 1) * 64;
    start_eal("net_memif0,role=" + role + ",socket=" + socket + ",bsize=" +
              std::to_string(buffer_bytes) + ",rsize=" + std::to_string(log2_ring_frames(job)));
    pool_ = rte_pktmbuf_pool_create("frames", 1023, 256, 0, RTE_PKTMBUF_HEADROOM + buffer_bytes, 0);
    require(pool_ != nullptr, "make a pool");
    rte_eth_conf conf{};
    conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    require(rte_eth_dev_configure(0, 1, 1, &conf) == 0 &&
                rte_eth_rx_queue_setup(0, 0, kBurst, 0, nullptr, pool_) == 0 &&
                rte_eth_tx_queue_setup(0, 0, kBurst, 0, nullptr) == 0 && rte_eth_dev_start(0) == 0,
            "start the port");
    borrowed_.free_cb = [](void* /*data*/, void* shared) {
      rte_mbuf_ext_refcnt_set(static_cast<rte_mbuf_ext_shared_info*>(shared), 1);
    };
    borrowed_.fcb_opaque = &borrowed_;
    rte_mbuf_ext_refcnt_set(&borrowed_, 1);
  }

  static void wait_for_link() {
    for (rte_eth_link link{}; link.link_status != RTE_ETH_LINK_UP; usleep(1000)) {
      require(rte_eth_link_get_nowait(0, &link) == 0, "read the link's state");
    }
  }

  rte_mbuf* frame(std::size_t payload_bytes) const {
    rte_mbuf* frame = rte_pktmbuf_alloc(pool_);
    frame->pkt_len = frame->data_len = kHeaderBytes + payload_bytes;
    return frame;
  }

  /// A frame whose payload the driver copies straight from `data`.
  rte_mbuf* frame_around(std::span<std::byte> data) {
    rte_mbuf* head = frame(0);
    head->next = rte_pktmbuf_alloc(pool_);
    rte_pktmbuf_attach_extbuf(head->next, data.data(), 0, data.size(), &borrowed_);
    head->next->data_len = data.size();
    head->pkt_len += data.size();
    head->nb_segs = 2;
    return head;
  }

  static void send(std::span<rte_mbuf*> frames) {
    while (!frames.empty()) {
      frames = frames.subspan(rte_eth_tx_burst(0, 0, frames.data(), frames.size()));
    }
  }
  static void send(rte_mbuf* frame) { send({&frame, 1}); }

  std::span<rte_mbuf*> try_receive(std::size_t most = kBurst) {
    return {received_.data(), rte_eth_rx_burst(0, 0, received_.data(), most)};
  }

  rte_mbuf* receive() {
    while (try_receive(1).empty()) {
    }
    return received_.front();
  }

  /// Sends back the frames that have arrived, and returns their number.
  std::size_t reflect(std::size_t most) {
    const std::span<rte_mbuf*> frames = try_receive(most);
    send(frames);
    return frames.size();
  }

 private:
  static void start_eal(const std::string& device) {
    std::vector<std::string> arguments = {"rpc-floor-dpdk",
                                          "--lcores=0@" + std::to_string(sched_getcpu()),
                                          "--no-pci",
                                          "--no-huge",
                                          "-m64",
                                          "--no-shconf",
                                          "--no-telemetry",
                                          "--log-level=error",
                                          "--vdev=" + device};
    std::vector<char*> argv;
    argv.reserve(arguments.size());
    for (std::string& argument : arguments) argv.push_back(argument.data());
    rte_openlog_stream(stderr);
    require(rte_eal_init(static_cast<int>(argv.size()), argv.data()) >= 0, "start its EAL");
  }

  rte_mempool* pool_ = nullptr;
  rte_mbuf_ext_shared_info borrowed_{};
  std::array<rte_mbuf*, kBurst> received_{};
};

// Several small bursts in flight keep both sides busy, where one large one makes them take turns.
std::size_t echo_burst(const Job& job) {
  return std::clamp<std::size_t>(job.in_flight / job.messages_per_frame / 2, 1, kBurst);
}

// The ring keeps the order and gives back-pressure, so there is no need for offsets or a window.
void serve_bulk(Memif& memif, const Job& job) {
  std::vector<std::byte> request(job.bulk_bytes);
  for (;;) {
    for (std::size_t received = 0; received < request.size();) {
      const std::span<rte_mbuf*> frames = memif.try_receive();
      for (const rte_mbuf* frame : frames) {
        const std::size_t size = frame->data_len - kHeaderBytes;
        std::memcpy(&request[received], rte_pktmbuf_mtod(frame, char*) + kHeaderBytes, size);
        received += size;
      }
      rte_pktmbuf_free_bulk(frames.data(), frames.size());
    }
    Memif::send(memif.frame(job.message_bytes));
  }
}

void drive_bulk(Memif& memif, const Job& job, Meter& meter) {
  std::vector<std::byte> request(job.bulk_bytes, std::byte{1});
  meter.time_each([&] {
    for (std::span<std::byte> rest = request; !rest.empty();) {
      std::array<rte_mbuf*, kBurst> frames;
      std::size_t count = 0;
      for (; count < frames.size() && !rest.empty(); ++count) {
        const std::size_t size = std::min(rest.size(), job.frame_bytes);
        frames[count] = memif.frame_around(rest.first(size));
        rest = rest.subspan(size);
      }
      Memif::send({frames.data(), count});
    }
    rte_pktmbuf_free(memif.receive());
  });
}

void serve_memif(const Job& job, const Announce& announce) {
  const std::string socket = "rpc-floor-dpdk/" + std::to_string(getpid());
  Memif memif(job, "server", socket);
  announce(socket);
  Memif::wait_for_link();
  if (job.test == Test::kBulk) serve_bulk(memif, job);
  for (const std::size_t burst = echo_burst(job);;) memif.reflect(burst);
}

void drive_memif(const Job& job, const std::string& socket, Meter& meter) {
  Memif memif(job, "client", socket);
  Memif::wait_for_link();
  if (job.test == Test::kBulk) {
    drive_bulk(memif, job, meter);
  } else if (job.test == Test::kRate) {
    const std::size_t frames = job.in_flight / job.messages_per_frame;
    for (std::size_t sent = 0; sent < frames; ++sent) {
      Memif::send(memif.frame(job.message_bytes * job.messages_per_frame));
    }
    meter.count(
        [&, burst = echo_burst(job)] { return memif.reflect(burst) * job.messages_per_frame; });
  } else {
    rte_mbuf* frame = memif.frame(job.message_bytes);
    meter.time_each([&] {
      Memif::send(frame);
      frame = memif.receive();
    });
  }
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_memif, rpc::peers::drive_memif});
}
