#include "tests/transports/conformance/fabric.h"

#include <absl/strings/str_split.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>

#include "lib/base/file_descriptor.h"
#include "lib/net/host_port.h"
#include "librpc/sim.h"

namespace rpc::conformance {
namespace {

std::string environment(const char* name, std::string_view fallback) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing calls setenv.
  return value != nullptr && *value != '\0' ? std::string(value) : std::string(fallback);
}

struct Placement {
  std::string address = "127.0.0.1:0";
  SettingTexts settings;
};

Placement read_placement(const char* variable) {
  Placement placement;
  const std::string text = environment(variable, "");
  for (const absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty())) {
    const std::size_t equals = word.find('=');
    if (equals == absl::string_view::npos) {
      FAIL(variable << " has '" << word << "', not name=value");
    }
    const std::string name(word.substr(0, equals));
    (name == "address" ? placement.address : placement.settings[name]) =
        std::string(word.substr(equals + 1));
  }
  return placement;
}

/// The file has no name, so nothing is left to remove.
net::FileDescriptor make_key_file() {
  std::random_device random;
  std::string key(64, '0');
  for (char& digit : key) digit = "0123456789abcdef"[random() % 16];
  net::FileDescriptor file(memfd_create("key", MFD_CLOEXEC));
  REQUIRE(fchmod(file.get(), S_IRUSR) == 0);
  REQUIRE(write(file.get(), key.data(), key.size()) == std::ssize(key));
  return file;
}

class MachineFabric final : public Fabric {
 public:
  explicit MachineFabric(std::string transport) : transport_(std::move(transport)) {
    if (environment("LIBRPC_SECURITY", "") == "psk") key_file_ = make_key_file();
  }

  absl::StatusOr<std::unique_ptr<Transport>> open_transport(Node node) override {
    Placement placement = place(node);
    const auto own = placement.settings.extract("transport");
    auto opened = test::open_transport(own ? own.mapped() : transport_, placement.address,
                                       placement.settings);
    if (opened.ok() && node == kServer) server_.address = (*opened)->info().address;
    return opened;
  }

  Endpoint& start(Node node, Options options) override {
    Endpoint& endpoint =
        endpoints_.at(node).emplace(test::must(Endpoint::create(placed(node, std::move(options)))));
    if (node == kServer) server_.address = endpoint.address();
    return endpoint;
  }

  Server& make_server(std::size_t threads) override {
    return threaded_server_.emplace(
        test::must(Server::create({.threads = threads, .endpoint = placed(kServer, {})})));
  }

  void stop(Node node) override {
    endpoints_.at(node).reset();
    if (node == kServer) threaded_server_.reset();
  }
  bool is_simulated() const override { return false; }
  bool has_key() const override { return static_cast<bool>(key_file_); }

  bool run_until(absl::FunctionRef<bool()> done, Duration limit) override {
    const auto step = [&] {
      // Several passes to a turn, since a turn yields the processor.
      for (int pass = 0; pass < 16; ++pass) {
        bool was_busy = false;
        for (std::optional<Endpoint>& endpoint : endpoints_) {
          if (endpoint && endpoint->poll()) was_busy = true;
        }
        if (!was_busy) break;
      }
      return done();
    };
    return test::eventually(step, limit);
  }

 private:
  Placement place(Node node) const {
    Placement placement = node == kServer ? server_ : client_;
    if (node > kClient && !placement.address.empty()) {
      const std::string host = test::must(net::parse_local_address(placement.address)).host;
      placement.address = net::to_string({.host = host, .port = 0});
    }
    return placement;
  }

  Options placed(Node node, Options options) const {
    Placement placement = place(node);
    const auto own = placement.settings.extract("transport");
    options.transport = own ? own.mapped() : transport_;
    options.address = placement.address;
    if (has_key()) options.key_file = detail::concat("/proc/self/fd/", key_file_.get());
    options.settings.merge(placement.settings);
    return options;
  }

  std::string transport_;
  net::FileDescriptor key_file_;
  Placement server_ = read_placement("CONFORMANCE_SERVER");
  Placement client_ = read_placement("CONFORMANCE_CLIENT");
  std::array<std::optional<Endpoint>, kMaxNodes> endpoints_;
  std::optional<Server> threaded_server_;
};

class SimulatedFabric final : public Fabric {
 public:
  SimulatedFabric() {
    for (sim::Host*& host : hosts_) host = &network_.add_host();
  }

  absl::StatusOr<std::unique_ptr<Transport>> open_transport(Node node) override {
    return hosts_.at(node)->open_transport();
  }

  Endpoint& start(Node node, Options options) override {
    return *test::must(hosts_.at(node)->start(options));
  }

  Server& make_server(std::size_t threads) override {
    return *test::must(hosts_[kServer]->start_server({.threads = threads}));
  }

  void stop(Node node) override { hosts_.at(node)->stop(); }
  bool is_simulated() const override { return true; }

  bool run_until(absl::FunctionRef<bool()> done, Duration limit) override {
    // `done` may send, and must then be asked again though the network had no event left.
    constexpr Duration kStep = std::chrono::microseconds(100);
    for (const Time end = network_.now() + limit; !done(); network_.run_for(kStep)) {
      if (network_.now() > end) return false;
    }
    return true;
  }

 private:
  sim::Network network_;
  std::array<sim::Host*, kMaxNodes> hosts_{};
};

}  // namespace

std::unique_ptr<Fabric> make_fabric() {
  const std::string transport = environment("LIBRPC_TRANSPORT", default_transport());
  if (transport == "sim") return std::make_unique<SimulatedFabric>();
  return std::make_unique<MachineFabric>(transport);
}

}  // namespace rpc::conformance
