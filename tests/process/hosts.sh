# Makes two hosts for a test. Source it after shell.sh.
# shellcheck shell=bash

# add_two_hosts follows enter_namespace. It joins the namespaces `near`, at 10.9.0.1, and `far`, at
# 10.9.0.2, by a veth.
add_two_hosts() {
  ip netns add near
  ip netns add far
  # With equal indexes, the kernel may take a second to notice that the link is up.
  ip link add wire index 11 netns near type veth peer name wire index 12 netns far
  ip -netns near -batch - <<<$'address add 10.9.0.1/24 dev wire\nlink set wire up\nlink set lo up'
  ip -netns far -batch - <<<$'address add 10.9.0.2/24 dev wire\nlink set wire up\nlink set lo up'
}
