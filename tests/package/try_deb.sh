#!/bin/bash
# Usage: try_deb.sh DIRECTORY_OF_DEBS
#
# Installs the packages and uses them. It needs root, but works on a throwaway overlay in a mount
# namespace of its own, so the machine stays as it was.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/support/shell.sh
. "$root/tests/support/shell.sh"
debs=$(realpath "$1")

if [ $# = 1 ]; then
  scratch=$(mktemp -d)
  trap 'rmdir "$scratch"' EXIT
  unshare --mount --propagation private "$0" "$debs" "$scratch"
  exit
fi

mount -t tmpfs tmpfs "$2"
for directory in usr etc var; do
  mkdir -p "$2/$directory"/{upper,work}
  mount -t overlay overlay \
    -o "lowerdir=/$directory,upperdir=$2/$directory/upper,workdir=$2/$directory/work" "/$directory"
done
cd "$2"
dpkg --install "$debs"/librpc[0-9]*.deb "$debs"/librpc-{dev,protobuf,tools,doc}_*.deb
depends=$(dpkg-query -Wf '${Package}: ${Depends}\n' 'librpc*')
echo "$depends"
[[ $depends != *librte* && $depends != *libibverbs* ]] || fail "these need a transport's libraries"

# For now, this is a machine without DPDK or rdma-core.
libraries=/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
mkdir hidden
mv "$libraries"/{librte_*.so*,libibverbs.so*} hidden
rpc-info >/dev/null
rpc-call --version
rpc-bench small_rpc_tput --test_ms 200 --verify on
"$root/tests/package/consume.sh" system
python3 "$root/tests/c/ctypes_test.py" "$libraries/librpc.so"
for transport in dpdk:dpdk roce:verbs; do
  refusal=$(rpc-hello-server "${transport%:*}://127.0.0.1:0" 2>&1) && fail "it ran"
  [[ $refusal == *"install librpc-${transport#*:}"* ]] || fail "$refusal"
done
mv hidden/* "$libraries"

dpkg --install "$debs"/librpc-{dpdk,memif,verbs}_*.deb
rpc-bench small_rpc_tput --transport dpdk --test_ms 200 --verify on
[[ $(rpc-info) != *"cannot be loaded"* ]] || fail "a module does not load"
dpkg --remove librpc-{dev,protobuf,tools,doc,dpdk,memif,verbs}
