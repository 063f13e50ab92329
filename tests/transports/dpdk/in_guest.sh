#!/bin/bash
# Runs dpdk on emulated PCI NICs with hugepages and an IOMMU, and on tap with rte_flow:
# in_guest.sh DPDK_TEST CONFORMANCE LIB_TEST
set -euo pipefail
here=$(dirname "$(realpath "$0")")

if [ -z "${GUEST_SHARE:-}" ]; then
  export GUEST_KERNEL_ARGS='intel_iommu=on iommu=pt hugepages=256'
  export GUEST_QEMU_ARGS='-device intel-iommu,intremap=on,aw-bits=48
    -netdev hubport,id=a,hubid=0 -netdev hubport,id=b,hubid=0
    -device virtio-net-pci,netdev=a,addr=0x10,romfile=,disable-legacy=on,iommu_platform=on,host_mtu=1460
    -device e1000e,netdev=b,addr=0x11,romfile='
  GUEST_QEMU_ARGS=${GUEST_QEMU_ARGS//$'\n'/}
  exec "$here/../../lab/in-guest" "$here/in_guest.sh" "$@"
fi

# It needs hugepages too, and a guest of its own would take longer to boot than it does to run.
"$here/../../lib/hugetlb_limit.sh" "$3"

# The EAL loads every driver that is installed, which takes long under emulation.
for drivers in /usr/lib/*/dpdk/pmds-*; do
  needed=$(mktemp -d)
  cp -a "$drivers"/librte_{bus_pci,bus_vdev,mempool_ring,net_e1000,net_tap,net_virtio}.so.* "$needed"
  mount --bind "$needed" "$drivers"
done

bind_nics() {
  local device path
  for device in 0000:00:10.0 0000:00:11.0; do
    path=/sys/bus/pci/devices/$device
    echo "$1" >"$path/driver_override"
    if [ -e "$path/driver" ]; then echo "$device" >"$path/driver/unbind"; fi
    echo "$device" >/sys/bus/pci/drivers_probe
  done
}

modprobe -a vfio-pci vfio_iommu_type1 uio_pci_generic tun veth
bind_nics vfio-pci

# The kernel shares `shared` with DPDK, and has a peer in the namespace `far`.
ip netns add far
ip link add shared up type veth peer name peer netns far
ip address add 10.6.0.1/24 dev shared
ip -netns far address add 10.6.0.2/24 dev peer
ip -netns far link set peer up
ip netns exec far ethtool -K peer tx off >/dev/null
"$1" '[guest]'

# The suite is split between the two ways to address memory. Only vfio sends from msgbufs.
export LIBRPC_TRANSPORT=dpdk LIBRPC_DPDK_QUEUES=3 LIBRPC_DPDK_DESCRIPTORS=256 LIBRPC_SECURITY=none
# Probing them anew for each case would take most of the time.
export LIBRPC_DPDK_EAL_ARGS='-a 00:10.0 -a 00:11.0'
export CONFORMANCE_SERVER='device=00:10.0 address=10.5.0.1:0'
export CONFORMANCE_CLIENT='device=00:11.0 address=10.5.0.2:0'
"$2" '[call]~[heavy]'
bind_nics uio_pci_generic
"$2" '[datagram]'

ip link add left type veth peer name right
ip link set left up
ip link set right up
export CONFORMANCE_SERVER='device=net_tap0,remote=left address=10.4.0.1:0'
export CONFORMANCE_CLIENT='device=net_tap1,remote=right address=10.4.0.2:0'
LIBRPC_DPDK_EAL_ARGS=--no-pci LIBRPC_DPDK_ISOLATE=off "$2" '[call]~[heavy]'
