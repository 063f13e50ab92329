#!/bin/bash
# Usage: try_deb.sh FILE.deb
#
# Installs the package and runs its programs. It needs root, but works on a throwaway overlay in a
# mount namespace of its own, so the machine stays as it was.
set -euo pipefail
deb=$(realpath "$1")

if [ $# = 1 ]; then
  scratch=$(mktemp -d)
  trap 'rmdir "$scratch"' EXIT
  unshare --mount --propagation private "$0" "$deb" "$scratch"
  exit
fi

mount -t tmpfs tmpfs "$2"
for directory in usr etc var; do
  mkdir -p "$2/$directory"/{upper,work}
  mount -t overlay overlay \
    -o "lowerdir=/$directory,upperdir=$2/$directory/upper,workdir=$2/$directory/work" "/$directory"
done
cd "$2"
dpkg --install "$deb"
dpkg-query -Wf 'Depends: ${Depends}\n' librpc
ldd /usr/bin/rpc-bench | grep 'librpc.* => \(/usr\)\?/\(bin/../\)\?lib/'
/usr/bin/rpc-info >/dev/null
/usr/bin/rpc-call --version
/usr/bin/rpc-bench small_rpc_tput --test_ms 200 --verify on
dpkg --remove librpc
