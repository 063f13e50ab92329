// Compiled into each module, where it forwards to the library that loaded the module.
#include <mutex>

#include "transports/module/module.h"

namespace {
rpc::module::Imports library;
}

void librpc_module_attach(const rpc::module::Imports& imports) {
  // Later calls must not write while the module's threads read.
  static std::once_flag once;
  std::call_once(once, [&] { library = imports; });
}

namespace rpc::detail {

void log(LogLevel level, std::string_view message) { library.log(level, message); }
void retain(Block* block) noexcept { library.retain(block); }
void release(Block* block) noexcept { library.release(block); }

}  // namespace rpc::detail
