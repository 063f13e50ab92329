#include "apps/smr/data_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

namespace apps::smr {
namespace {

/// Returns an empty path unless the variable holds an absolute path, as the XDG specification asks.
std::filesystem::path path_from_environment(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  const char* value = std::getenv(name);
  return value != nullptr && value[0] == '/' ? value : "";
}

void sync_directory(const std::filesystem::path& directory) {
  const int descriptor = open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot sync " + directory.string());
  }
}

}  // namespace

std::filesystem::path default_data_directory(std::string address) {
  std::filesystem::path state = path_from_environment("XDG_STATE_HOME");
  if (state.empty()) {
    const std::filesystem::path home = path_from_environment("HOME");
    if (home.empty()) throw std::runtime_error("HOME is not set, so give --data_dir");
    state = home / ".local/state";
  }
  // An address may have a scheme.
  std::ranges::replace(address, '/', '_');
  return state / "rpc-smr" / address;
}

void create_data_directory(const std::filesystem::path& directory) {
  std::filesystem::path path;
  for (const std::filesystem::path& part : std::filesystem::absolute(directory)) {
    path /= part;
    if (mkdir(path.c_str(), S_IRWXU) == 0) {
      sync_directory(path.parent_path());
    } else if (const int error = errno; !std::filesystem::is_directory(path)) {
      throw std::system_error(error, std::generic_category(), "cannot create " + path.string());
    }
  }
}

}  // namespace apps::smr
