// The interface to a replica's durable storage.
#pragma once

#include <absl/functional/any_invocable.h>

#include "apps/smr/persistent_state.h"

namespace apps::smr {

class Disk {
 public:
  virtual ~Disk() = default;

  /// Called once, before any write. A new disk holds the default state.
  virtual PersistentState load() = 0;

  /// Stores all of `update` or none, without blocking. `on_synced` runs in a later `poll()`, once
  /// the update would survive a power cut. There is one write at a time.
  virtual void write(Update update, absl::AnyInvocable<void()> on_synced) = 0;
};

}  // namespace apps::smr
