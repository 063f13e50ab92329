#!/bin/bash
# Runs the udp cases that need a network of their own: in_namespace.sh UDP_TEST CONFORMANCE
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../../support/shell.sh"
enter_namespace "$@"

# A narrow, slow link with nobody on it.
ip link add narrow mtu 1400 type veth peer name other mtu 1400
ip address add 10.9.0.1/24 dev narrow
ip link set narrow up
ip link set other up
ip neighbour add 10.9.0.2 lladdr 02:00:00:00:00:02 dev narrow
tc qdisc add dev narrow root tbf rate 1mbit burst 4kb limit 10mb

# Port 4001 gets CE in place of ECT(0), and port 4002 takes only DSCP 46 (over IPv6, with ECT).
nft -f - <<'RULES' || skip "nftables may not mark packets here; recent kernels allow only root"
table inet marks {
  chain input {
    type filter hook input priority 0;
    udp dport 4001 ip ecn ect0 ip ecn set ce
    udp dport 4002 ip dscp != 46 drop
    udp dport 4002 ip6 dscp != 46 drop
    udp dport 4002 ip6 ecn != ect0 drop
  }
}
RULES

# Names of its own, and DNS at an address of its own, which is also the default.
printf '%s many.test\n' 127.0.0.2 127.0.0.3 ::1 >/run/hosts
printf '%s partly.test\n' 10.9.0.2 ::1 >>/run/hosts
mount --bind /run/hosts /etc/hosts
[[ ! -e /etc/resolv.conf ]] || mount --bind /dev/null /etc/resolv.conf

RESOLV_MULTI=on "$1" '[namespace]'
LIBRPC_TRANSPORT=udp LIBRPC_MTU=9000 CONFORMANCE_SERVER='address=[::1]:0' \
  CONFORMANCE_CLIENT='address=:0' "$2" '~[heavy]'
