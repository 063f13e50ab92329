// Everything that most programs need.
#pragma once

#include "librpc/body.h"      // IWYU pragma: export
#include "librpc/builtins.h"  // IWYU pragma: export
#include "librpc/channel.h"   // IWYU pragma: export
#include "librpc/endpoint.h"  // IWYU pragma: export
#include "librpc/identity.h"  // IWYU pragma: export
#include "librpc/metadata.h"  // IWYU pragma: export
#include "librpc/msgbuf.h"    // IWYU pragma: export
#include "librpc/options.h"   // IWYU pragma: export
#include "librpc/request.h"   // IWYU pragma: export
#include "librpc/response.h"  // IWYU pragma: export
#include "librpc/server.h"    // IWYU pragma: export
#include "librpc/session.h"   // IWYU pragma: export
#include "librpc/status.h"    // IWYU pragma: export
#include "librpc/stream.h"    // IWYU pragma: export
#include "librpc/types.h"     // IWYU pragma: export
#include "librpc/version.h"   // IWYU pragma: export
