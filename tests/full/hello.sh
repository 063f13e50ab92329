#!/bin/bash
# Usage: hello.sh DIRECTORY TRANSPORT...
#
# DIRECTORY/TRANSPORT has apps/hello, built with -DRPC_TRANSPORT=TRANSPORT. Each completes a call,
# given only LIBRPC_* settings. roce and infiniband need the guest.
set -euo pipefail
support=$(dirname "$0")/../support
# shellcheck source=tests/support/shell.sh
. "$support/shell.sh"
# shellcheck source=tests/support/hello.sh
. "$support/hello.sh"
directory=$1
shift
trap stop_hello_server EXIT

for transport; do
  settings=()
  if [ "$transport" = infiniband ]; then settings=("LD_PRELOAD=$directory/lid_shim.so"); fi
  start_hello_server "$directory/$transport" "${settings[@]}"
  call_hello_server "$directory/$transport" "${settings[@]}"
  # Had RPC_TRANSPORT been ignored, the call would have gone over udp.
  if [ "$transport" != udp ] &&
    call_hello_server "$directory/udp" LIBRPC_PEER_TIMEOUT_MS=300 2>/dev/null; then
    fail "the $transport server speaks udp"
  fi
  stop_hello_server
  echo "hello works on $transport"
done
