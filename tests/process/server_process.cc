#include "tests/process/server_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <system_error>
#include <vector>

#include "librpc/endpoint.h"

namespace rpc::test {

Process::Process(const std::function<void()>& body) : pid_(fork()) {
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent's sockets must close when the parent closes them.
  closefrom(STDERR_FILENO + 1);
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  _exit(1);
}

Process::~Process() {
  kill();
  waitpid(pid_, nullptr, 0);
}

void Process::pause() const {
  ::kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Process::resume() const { ::kill(pid_, SIGCONT); }

void Process::terminate() const { ::kill(pid_, SIGTERM); }

void Process::kill() const { ::kill(pid_, SIGKILL); }

void run_server(const Options& options, Ledger& ledger) {
  Endpoint server = Endpoint::create(options).value();
  const auto note = [&](const Request& request) {
    CallNumber number = 0;
    std::memcpy(&number, request.payload().data(), sizeof(number));
    ++ledger.executions.at(number);
  };
  server.serve(kEcho, [&](Request request) {
    note(request);
    request.respond(request.payload());
  });
  std::vector<Request> held;
  server.serve(kHold, [&](Request request) {
    note(request);
    held.push_back(std::move(request));
  });
  server.address().copy(ledger.address.data(), ledger.address.size() - 1);
  ledger.is_listening = true;
  server.run_until([&] {
    ledger.open_sessions = server.counters().open_sessions;
    return false;
  });
}

}  // namespace rpc::test
