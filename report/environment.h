// What a process can find out about its machine, its build and itself.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "report/records.h"

namespace rpc::bench {

/// A record with the host, the build and the peak memory so far, and no threads.
ProcessRecord describe_process(int id);

/// The release and the commit that this was built from.
std::string version_text();

/// The memory of this process that is resident now.
std::uint64_t resident_bytes();

/// Totals so far, for the calling thread.
CpuWait thread_cpu_wait();

/// The CPUs that the calling thread may use, in order. All of them if the kernel does not say.
std::vector<int> allowed_cpus();

/// Confines the calling thread, and those that it starts, to `cpus`. Empty changes nothing. Throws
/// `std::system_error`.
void pin_this_thread(const std::vector<int>& cpus);

/// Gives each of descriptors 0 to 2 that is closed a stand-in, on which it fails just the same.
/// Otherwise a socket would get its number, and with it what the program prints.
void reserve_standard_descriptors();

/// Each is negative if the kernel does not say. `memory` must have been touched.
int numa_node_of_cpu(int cpu);
int numa_node_of_memory(const void* memory);

/// The first line of a file of /proc or /sys; empty if there is none.
std::string first_line(const std::string& path);

/// The commit that this was built from.
extern const char* const kCommit;

}  // namespace rpc::bench
