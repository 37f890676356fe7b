#!/bin/sh
# Follows the recipe for containers in docs/deploy.md, with Docker and Podman in the VM. Usage: containers.sh IMAGE
set -eu
. deploy/image/test/lab.sh

# contained ENGINE URL fetches from a container behind the gateway.
contained() { gateway 1 "$1 run --rm --network agents --dns 10.78.0.1 --cap-drop NET_RAW agent /busybox wget -qO- $2"; }

seed 1
boot 1
check "it boots, and no unit fails" booted 1
check "the gateway moves to a veth pair" gateway 1 '
	cp /usr/share/postern/containers/* /etc/systemd/network/
	networkctl reload
	sed -i "s/--interface eth1/& --interface agents0/" /etc/default/postern
	/usr/lib/systemd/systemd-networkd-wait-online --interface agents0
	systemctl restart postern'

for engine in docker podman; do
	echo "With $engine:"
	case $engine in
	docker) mode=macvlan_mode ;;
	podman) mode=mode ;;
	esac
	check "the network is made" gateway 1 "
		tar -C /usr/bin -c busybox | $engine import - agent
		$engine network create --driver macvlan --subnet 10.78.0.0/24 --gateway 10.78.0.1 \
			--opt parent=agents0-peer --opt $mode=private agents"
	check "an allowed name arrives" arrives allowed.example contained $engine
	check "an allowed address arrives" arrives $forwarded contained $engine
	check "a refused name does not resolve" prints 'bad address' contained $engine http://refused.example/
	check "the far side was asked for the allowed name" grep allowed.example dns.log
	check "and never for the refused one" exits 1 grep refused.example dns.log
	check "a refused address gets no packet" stopped $refused "can't connect" contained $engine
	gateway 1 "$engine network rm agents" >/dev/null
done

uncontained() { gateway 1 "docker run --rm agent /busybox wget -qO- $1"; }
check "the refused address arrives from Docker's default network" arrives $refused uncontained
