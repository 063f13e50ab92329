#!/bin/bash
# Runs dpdk on af_packet and tap against the kernel's UDP: in_namespace.sh DPDK_TEST CONFORMANCE
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../../support/shell.sh"
enter_namespace "$@"
command -v ethtool >/dev/null || skip "this needs the Debian package ethtool"
export LIBRPC_DPDK_EAL_ARGS=--no-pci LIBRPC_SECURITY=none

# DPDK takes `port`. 10.8.1.1 is behind the kernel, which does not answer ARP for it.
ip link add port mtu 9000 type veth peer name kernel mtu 9000
ip address add 10.8.0.1/24 dev kernel
ip address add 10.8.1.1/32 dev lo
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
ethtool -K kernel tx off >/dev/null
ip link set port up
ip link set kernel up

# The kernel's side of the double of mlx4.
ip link add small mtu 1400 type veth peer name unused
ip address add 10.8.2.1/24 dev small

# Datagrams for port 4001 get CE in place of ECT(0), in both directions.
nft -f - <<'RULES'
table ip marks {
  chain input {
    type filter hook input priority 0;
    udp dport 4001 ip ecn ect0 ip ecn set ce
  }
  chain output {
    type filter hook output priority 0;
    udp dport 4001 ip ecn ect0 ip ecn set ce
  }
}
RULES

"$1" '[veth]'

dpdk='transport=dpdk device=net_af_packet0,iface=port address=10.8.0.2:0'
udp='transport=udp address=10.8.0.1:0 mtu=1500'
CONFORMANCE_SERVER=$dpdk CONFORMANCE_CLIENT=$udp "$2"
CONFORMANCE_SERVER=$udp CONFORMANCE_CLIENT=$dpdk "$2" '[call]~[heavy]'

[ -w /dev/net/tun ] || skip "af_packet passed, but tap needs to write /dev/net/tun"
"$1" '[tap_fallback]'
