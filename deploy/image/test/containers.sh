#!/bin/sh
# Follows the recipe for containers in docs/deploy.md, with Docker and Podman in the VM. Usage: containers.sh IMAGE
set -eu
. deploy/image/test/lab.sh

# contained ENGINE URL fetches from a container behind the gateway.
contained() { gateway 1 "$1 run --rm --network agents --dns 10.78.0.1 --cap-drop NET_RAW agent /busybox wget -qO- $2"; }

# isolated ENGINE starts a server that answers in its own container, and calls it from another.
isolated() {
	gateway 1 "$1 run --detach --name server --network agents --ip 10.78.0.99 agent /busybox httpd -f" &&
		within 60 prints '404 Not Found' gateway 1 "$1 exec server /busybox wget -qO- http://10.78.0.99/" &&
		prints 'No route to host' contained "$1" http://10.78.0.99/ &&
		gateway 1 "$1 kill server; $1 rm --force server"
}

# profile_of PROGRAM reads its profile while it waits on a full pipe.
profile_of() {
	gateway 1 "{ head -c 65536 /dev/zero; exec sh -c 'echo \$\$ >/run/waiting; exec $1 version'; } | { sleep 10; cat /proc/\$(cat /run/waiting)/attr/current; }"
}

seed 1
boot 1
check "it boots, and no unit fails" booted 1
check "the kernel has the AppArmor profile" gateway 1 'grep "^usr.bin.postern " /sys/kernel/security/apparmor/profiles'
check "under which an ordinary user wraps a command" prints '^usr.bin.postern ' \
	gateway 1 'cd /home/debian; runuser --user debian -- postern run -- cat /proc/self/attr/current'
check "it covers postern-agent too" within 60 prints '^usr.bin.postern ' profile_of postern-agent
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
	check "containers do not reach each other" isolated $engine
	gateway 1 "$engine network rm agents" >/dev/null
done

uncontained() { gateway 1 "docker run --rm agent /busybox wget -qO- $1"; }
check "the refused address arrives from Docker's default network" arrives $refused uncontained
