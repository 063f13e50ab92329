#include "benchmarks/rpc-bench/tools/output.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "benchmarks/rpc-bench/config/usage.h"

namespace rpc::bench {

void check_writable(std::string_view flag, const std::string& path) {
  if (path.empty() || path == "-") return;
  std::error_code unknown;
  if (std::filesystem::is_directory(path, unknown))
    throw BadUsage("--{}: {} is a folder", flag, path);
  const std::filesystem::path target = std::filesystem::exists(path, unknown)
                                           ? std::filesystem::path(path)
                                           : std::filesystem::absolute(path).parent_path();
  if (access(target.c_str(), W_OK) != 0) {
    throw BadUsage("--{}: cannot write {}: {}", flag, path, std::generic_category().message(errno));
  }
}

bool is_same_file(const std::string& first, const std::string& second) {
  if (first.empty() || second.empty()) return false;
  if (first == "-" || second == "-") return first == second;
  std::error_code unknown;
  if (std::filesystem::equivalent(first, second, unknown)) return true;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), unknown);
  };
  return resolved(first) == resolved(second) && !unknown;
}

void write_output(const std::string& path, std::string_view text) {
  std::FILE* file = path == "-" ? stdout : std::fopen(path.c_str(), "we");
  bool is_written =
      file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file != nullptr) is_written &= (file == stdout ? std::fflush(file) : std::fclose(file)) == 0;
  if (!is_written) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

}  // namespace rpc::bench
