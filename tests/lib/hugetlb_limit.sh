#!/bin/bash
# Runs the pool under a cgroup that allows one hugepage: hugetlb_limit.sh LIB_TEST
# It changes the machine's cgroups, so it is only for the guest, which must have hugepages.
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
[ -n "${GUEST_SHARE:-}" ] || fail "run this with tests/lab/in-guest"

groups=$(mktemp -d)
mount -t cgroup2 none "$groups"
echo +hugetlb >"$groups/cgroup.subtree_control"
mkdir "$groups/limited"
echo $((2 << 20)) >"$groups/limited/hugetlb.2MB.max"
echo $$ >"$groups/limited/cgroup.procs"
exec "$1" '[hugetlb_limit]'
