// One member of a replicated key-value store.
#pragma once

#include <absl/status/status.h>
#include <librpc/endpoint.h>

#include <memory>

#include "apps/smr/disk.h"
#include "apps/smr/replica_options.h"

namespace apps::smr {

/// Whether the id and the list of replicas make sense.
absl::Status check_members(const ReplicaOptions& options);

/// Starts a replica that lasts as long as `endpoint`, which must stay where it is. With no `disk`,
/// it keeps its state only in memory.
absl::Status start_replica(rpc::Endpoint& endpoint, const ReplicaOptions& options,
                           std::shared_ptr<Disk> disk);

}  // namespace apps::smr
