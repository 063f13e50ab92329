#!/bin/bash
# Usage: check_exports.sh LIBRPC_SO
#
# The shared library has a versioned soname, and exports only what the public headers declare.
set -euo pipefail
root=$(dirname "$0")/../..
# shellcheck source=tests/support/shell.sh
. "$root/tests/support/shell.sh"

[[ $(readelf -d "$1") =~ soname:\ \[(librpc\.so\.[0-9]+\.[0-9]+)\] ]] || fail "no versioned soname"
soname=${BASH_REMATCH[1]}

public=$(sed 's|//.*||' "$root"/include/librpc/{,detail/}*.h)
# A header may name a class that only the library defines.
opaque=$(sed -nE 's/^ *(class|struct) ([A-Z]\w+);/\2/p' <<<"$public" | sort -u)
count=0
while read -r _ _ symbol; do
  name=${symbol#* for }
  name=${name%%[[(<]*}
  [[ $name == rpc::* || $name == librpc_* ]] || fail "'$symbol' is exported"
  for part in ${name//::/ }; do
    [[ $part == operator* ]] || grep -qw -- "${part#\~}" <<<"$public" || fail "'$symbol' is exported"
    if grep -qx -- "$part" <<<"$opaque" && ! grep -qE "(class|struct) (LIBRPC_API )?$part [:{f]" <<<"$public"; then
      fail "'$symbol' is exported"
    fi
  done
  count=$((count + 1))
done < <(nm -D --defined-only "$1" | c++filt --no-params)
[ "$count" -gt 0 ] || fail "nothing is exported"
echo "$soname exports $count symbols, all of them declared in the public headers"
