#include "transports/module/module.h"

#include <dlfcn.h>

#include <string>

#include "lib/base/text.h"
#include "librpc/version.h"

namespace rpc::module {

absl::StatusOr<void*> find_address(const Export& wanted) {
  using detail::concat;
  const std::string package = concat("librpc-", wanted.module);
  const std::string file = concat(package, ".so.", LIBRPC_VERSION_MAJOR, ".", LIBRPC_VERSION_MINOR);
  // This is dlopen, except that sanitizers do not intercept it. Theirs ignores the RUNPATH of the
  // caller, which is how a module outside the system's folders is found.
  void* const module = dlmopen(LM_ID_BASE, file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const attach = module != nullptr ? dlsym(module, "librpc_module_attach") : nullptr;
  void* const address = attach != nullptr ? dlsym(module, wanted.symbol) : nullptr;
  if (address == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps a message for each thread.
    const char* const reason = dlerror();
    return absl::FailedPreconditionError(
        concat(wanted.feature, " needs ", file, ", which cannot be loaded (", reason, "); install ",
               package, " and what it depends on, or add its folder to LD_LIBRARY_PATH"));
  }
  reinterpret_cast<decltype(&librpc_module_attach)>(attach)(
      {.log = detail::log, .retain = detail::retain, .release = detail::release});
  return address;
}

}  // namespace rpc::module
