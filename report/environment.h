// What a process can find out about its machine, its build and itself.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

/// Describes the host, the build and the peak memory so far. The caller adds the threads.
ProcessRecord describe_process(int id);

std::string host_name();

/// The release and the commit that this was built from.
std::string version_text();

/// The memory of this process that is resident now.
std::uint64_t resident_bytes();

/// How long the calling thread has waited for a CPU so far.
CpuWait thread_cpu_wait();

/// The CPUs that the calling thread may use, in order. All of them if the kernel does not say.
std::vector<int> allowed_cpus();

/// Confines the calling thread, and those that it starts, to `cpus`. An empty list does nothing.
/// Throws `std::system_error`.
void pin_this_thread(const std::vector<int>& cpus);

/// If descriptor 0, 1 or 2 is closed, opens /dev/null there in the wrong direction, so that using
/// it still fails. Otherwise a socket would get that number and receive what the program prints.
void reserve_standard_descriptors();

/// Both return -1 if the node is unknown. `memory` must have been written, so that it has a page.
int numa_node_of_cpu(int cpu);
int numa_node_of_memory(const void* memory);

/// The first line of a file of /proc or /sys; empty if there is none.
std::string first_line(const std::string& path);

/// The commit that this was built from.
extern const char* const kCommit;

}  // namespace rpc::bench
