// What the two sides of the block server share.
#pragma once

#include <librpc/c.h>
#include <stdio.h>
#include <stdlib.h>

enum { kBlockBytes = 1 << 20, kBlockCount = 4 };

// Its payload is one byte, the number of a block. The block comes back as the response's body.
static const librpc_method kRead = {.id = 1, .name = "Read", .is_idempotent = true};

static inline void check(librpc_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", librpc_status_message(status));
  librpc_status_free(status);
  _Exit(1);
}
