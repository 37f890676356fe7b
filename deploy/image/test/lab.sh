# shellcheck shell=sh
# A lab for the image, in namespaces with no route out. Sourcing this runs the script again inside them.
#
#   namespace "client" ── segment ── gateway VMs ── uplink ── the far side: DHCP, DNS and a web server

if [ $$ != 1 ] || [ -z "${POSTERN_LAB:-}" ]; then
	POSTERN_LAB=sealed exec unshare --user --map-root-user --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi
. deploy/debian/test/checks.sh
PATH=$PATH:/usr/sbin:/sbin
image=$(realpath "$1")
tests=$PWD/deploy/image/test

# The far side's addresses: the policy allows the first by name, the second not at all, and the third by address.
named=203.0.113.10 refused=203.0.113.20 forwarded=203.0.113.30

# A private /run holds the lab's files, and hides the machine's daemons.
mount -t tmpfs tmpfs /run
mkdir /run/lab
cd /run/lab || exit
trap '[ $? = 0 ] || tail -n 40 /run/lab/*.log' EXIT

start_far_side() {
	ip link set lo up
	ip link add name uplink up type bridge
	ip address add 198.51.100.1/24 dev uplink
	for address in $named $refused $forwarded; do
		ip address add "$address" dev lo
		# A rule with no target counts what arrives.
		iptables-nft --append INPUT --in-interface uplink --destination "$address"
	done
	dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --log-queries --leasefile-ro --no-ping \
		--dhcp-range=198.51.100.0,static --dhcp-host=52:54:00:00:00:11,198.51.100.11 \
		--dhcp-host=52:54:00:00:00:12,198.51.100.12 --local=/#/ \
		--host-record=allowed.example,$named --host-record=refused.example,$refused 2>>dns.log &
	mkdir www
	echo welcome >www/index.html
	busybox httpd -f -vv -h www 2>web.log &
}

start_segment() {
	ip netns add client
	ip -n client link set lo up
	ip -n client link add name segment address 52:54:00:00:02:01 up type bridge
	# Only the client resolves names, and only by what its lease says.
	: >resolv.conf
	target=$(realpath -m /etc/resolv.conf)
	case $target in /run/*) install -D /dev/null "$target" ;; esac
	mount --bind resolv.conf "$target"
}

# seed N makes gateway N's cloud-init disk, with the lab's key and policy.
seed() {
	[ -e key ] || ssh-keygen -q -t ed25519 -N '' -f key
	echo "instance-id: gateway-$1" >meta-data
	cat >user-data <<-EOF
		#cloud-config
		ssh_authorized_keys: ["$(cat key.pub)"]
		write_files:
		  - {path: /etc/postern/policy.d/lab.hcl, encoding: b64, content: $(base64 -w0 "$tests/lab.hcl")}
	EOF
	genisoimage -quiet -rock -volid cidata -output "config-$1.iso" meta-data user-data
}

# boot N [QEMU-FLAG...] starts gateway N, which is 1 or 2, with config-N.iso.
boot() {
	n=$1
	shift
	qemu-img create -q -f qcow2 -F qcow2 -b "$image" "disk-$n.qcow2"
	qemu-system-x86_64 -machine q35 -accel tcg -m 1024 -nodefaults -display none -daemonize -pidfile "pid-$n" \
		-serial "file:console-$n.log" -device virtio-rng-pci \
		-drive "file=disk-$n.qcow2,if=virtio" -drive "file=config-$n.iso,if=virtio,format=raw,readonly=on" \
		-netdev "tap,id=uplink,ifname=uplink-$n,script=no,downscript=no" \
		-device "virtio-net-pci,netdev=uplink,romfile=,mac=52:54:00:00:00:1$n" \
		-netdev "tap,id=segment,ifname=segment-$n,script=no,downscript=no" \
		-device "virtio-net-pci,netdev=segment,romfile=,mac=52:54:00:00:01:1$n" "$@"
	ip link set "uplink-$n" master uplink up
	ip link set "segment-$n" netns client
	ip -n client link set "segment-$n" master segment up
}

# gateway N COMMAND runs a shell command as root of gateway N.
gateway() {
	ssh -F /dev/null -i key -o BatchMode=yes -o ConnectTimeout=60 -o LogLevel=error \
		-o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=known_hosts \
		-o ControlMaster=auto -o ControlPath=ssh-%h -o ControlPersist=yes -o ServerAliveInterval=30 \
		"debian@198.51.100.1$1" "echo $(echo "$2" | base64 -w0) | base64 -d | sudo sh -e"
}

booted() {
	within 900 gateway "$1" true &&
		gateway "$1" 'timeout 600 systemctl is-system-running --wait || { systemctl --failed; exit 1; }'
}

client() { ip netns exec client "$@"; }
lease() { within 900 client busybox udhcpc -i segment -f -q -n -s "$tests/lease.sh"; }
fetch() { client curl --disable --silent --show-error --fail --noproxy '*' --max-time 30 "$@"; }

# packets ADDRESS prints how many packets have reached that address of the far side.
packets() { iptables-nft --list INPUT --numeric --verbose --exact | awk -v to="$1" '$NF == to { print $1 }'; }

# arrives HOST COMMAND... requires that the command, given a URL, gets the page, and that the far side saw it ask.
arrives() (
	host=$1 token=$(date +%s%N)
	shift
	echo "page $token" >"www/$token"
	prints "page $token" "$@" "http://$host/$token" && grep "url:/$token" web.log
)

# stopped ADDRESS PATTERN COMMAND... requires that the command, given a URL, complains, and that no packet arrives.
stopped() (
	address=$1 pattern=$2 before=$(packets "$1")
	shift 2
	prints "$pattern" "$@" "http://$address/" && [ "$(packets "$address")" -eq "$before" ]
)

start_far_side
start_segment
