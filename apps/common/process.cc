#include "apps/common/process.h"

#include <atomic>
#include <csignal>
#include <iostream>
#include <stdexcept>
#include <string>

namespace apps {
namespace {

std::function<void()> stop_function;
std::atomic<bool> is_armed = false;

void run_stop(int /*signal*/) {
  if (is_armed.exchange(false)) stop_function();
}

void handle_signals(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

}  // namespace

void check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

StopOnSignal::StopOnSignal(std::function<void()> stop) {
  stop_function = std::move(stop);
  is_armed = true;
  handle_signals(run_stop);
}

StopOnSignal::~StopOnSignal() {
  handle_signals(SIG_DFL);
  is_armed = false;
}

bool StopOnSignal::was_signalled() const { return !is_armed; }

void wait_until_stopped(rpc::Server& server) {
  const StopOnSignal signals([&server] { server.stop(); });
  std::cout << "Listening on " << server.address() << '\n' << std::flush;
  server.wait();
}

}  // namespace apps
