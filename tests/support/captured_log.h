#pragma once

#include <spdlog/logger.h>
#include <spdlog/sinks/ostream_sink.h>

#include <memory>
#include <sstream>
#include <string>

#include "librpc/log.h"

namespace rpc::test {

/// Keeps what the library logs, and silences it afterwards.
class CapturedLog {
 public:
  CapturedLog() {
    set_logger(std::make_shared<spdlog::logger>(
        "test", std::make_shared<spdlog::sinks::ostream_sink_mt>(text_)));
  }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;
  ~CapturedLog() { set_logger(nullptr); }

  std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
};

}  // namespace rpc::test
