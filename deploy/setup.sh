#!/bin/sh
# Installs what is missing for one job, and says so. Usage: setup.sh run|test|bench
set -eu
PATH=$PATH:/usr/sbin:/sbin

# Each line is the first job that needs a program, the program, and its package for apt and for dnf.
needs='
run   iptables-restore  iptables             iptables-nft
run   ip6tables-restore iptables             iptables-nft
run   go                golang-go            golang
test  cc                gcc                  gcc
test  musl-gcc          musl-tools           musl-gcc
test  apt-get           apt                  apt
test  chromium          chromium             chromium
test  curl              curl                 curl
test  dig               bind9-dnsutils       bind-utils
test  etcd              etcd-server          etcd
test  git               git                  git
test  ip                iproute2             iproute
test  ipset             ipset                ipset
test  iptables-legacy   iptables             iptables-legacy
test  javac             default-jdk-headless java-latest-openjdk-devel
test  nft               nftables             nftables
test  nmap              nmap                 nmap
test  node              nodejs               nodejs
test  npm               npm                  npm
test  ping              iputils-ping         iputils
test  initdb            postgresql           postgresql-server
test  psql              postgresql-client    postgresql
test  /usr/bin/python3  python3              python3
test  /usr/bin/pip3     python3-pip          python3-pip
test  python:requests   python3-requests     python3-requests
test  ssh               openssh-client       openssh-clients
test  sshd              openssh-server       openssh-server
test  tmux              tmux                 tmux
test  wget              wget                 wget
bench bwrap             bubblewrap           bubblewrap
bench dnsmasq           dnsmasq-base         dnsmasq
bench dnsperf           dnsperf              dnsperf
bench haproxy           haproxy              haproxy
bench unbound           unbound              unbound
bench jq                jq                   jq
bench /usr/bin/time     time                 time
bench rg                ripgrep              ripgrep
bench squid             squid-openssl        squid
bench socat             socat                socat
'

case ${1:-} in
run) jobs='run' ;;
test) jobs='run test' ;;
bench) jobs='run test bench' ;;
*) echo "usage: $0 run|test|bench" >&2 && exit 2 ;;
esac
if [ "$(uname -s)" != Linux ]; then
	echo "postern filters with Linux's namespaces and iptables: use a Linux machine or VM" >&2
	exit 1
fi

has() {
	case $1 in
	python:*) /usr/bin/python3 -c "import ${1#*:}" 2>/dev/null ;;
	initdb) command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ;;
	squid) squid -v 2>/dev/null | grep -q with-openssl ;;
	*) command -v "$1" >/dev/null ;;
	esac
}
missing=$(echo "$needs" | while read -r job program apt dnf; do
	case " $jobs " in *" $job "*) has "$program" || { has dnf && echo "$dnf" || echo "$apt"; } ;; esac
done | sort -u | xargs)
[ -n "$missing" ] || exit 0

echo "Installing what is missing: $missing"
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
if has dnf; then
	# shellcheck disable=SC2086 # a list of words
	as_root dnf install -y -q $missing
elif has apt-get; then
	case " $missing " in *" openssh-server "*)
		# The tests start sshd by hand, in their lab. This file keeps Debian from starting one on the machine.
		echo "Making /etc/ssh/sshd_not_to_be_run, so that no SSH server starts"
		as_root mkdir -p /etc/ssh
		as_root touch /etc/ssh/sshd_not_to_be_run
		;;
	esac
	case " $missing " in *" postgresql "*)
		# The tests make a database of their own, in their lab. Debian starts a server only for a cluster that it made.
		echo "Making /etc/postgresql-common/createcluster.d/none.conf, so that no database server starts"
		echo 'create_main_cluster = false' | as_root install -D -m 644 /dev/stdin /etc/postgresql-common/createcluster.d/none.conf
		;;
	esac
	for daemon in etcd haproxy squid unbound; do
		case " $missing" in *" $daemon"*) ;; *) continue ;; esac
		# The tests and benchmarks start these by hand, in their lab. Debian asks this script before it starts a daemon.
		if [ ! -e /usr/sbin/policy-rc.d ]; then
			trap 'as_root rm -f /usr/sbin/policy-rc.d' EXIT
			trap 'exit 1' HUP INT TERM
			printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin /usr/sbin/policy-rc.d
		fi
		if has systemctl && ! command -v $daemon >/dev/null; then
			echo "Masking $daemon.service, so that it does not start at the next boot"
			as_root systemctl mask --quiet $daemon.service
		fi
	done
	as_root apt-get update -qq
	# shellcheck disable=SC2086 # a list of words
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
else
	echo "This machine has neither apt-get nor dnf: install those packages, and run this again" >&2
	exit 1
fi
