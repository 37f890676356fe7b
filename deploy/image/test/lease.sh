#!/bin/sh
# Applies the lease that udhcpc got, inside the lab.
# shellcheck disable=SC2154 # udhcpc sets the variables
set -eu
[ "$1" = bound ] || exit 0
ip -4 address flush dev "$interface"
ip address add "$ip/$mask" dev "$interface"
ip route add default via "$router"
ip neighbour flush dev "$interface"
printf 'nameserver %s\noptions timeout:15\n' "$dns" >/etc/resolv.conf
