package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/net/socket"
)

func TestCurlNeedsNoSettings(t *testing.T) {
	for name, asRoot := range map[string]bool{"user": false, "root": true} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.asRoot = asRoot
			l.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:1::1", "evil.test. A 203.0.113.66")
			l.web("203.0.113.1:80", "203.0.113.1:443", "[2001:db8:1::1]:80", "[2001:db8:1::1]:443", "203.0.113.66:80", "[2001:db8:1::66]:80")
			l.run(`for family in -4 -6; do curl -sS $family --cacert ca.pem http://a.test/x https://a.test/y; done`, "--allow=a.test").
				prints(strings.Repeat("hello a.test/x\nhello a.test/y\n", 2))
			l.audited("kind=dns verdict=allow name=a.test", "kind=http verdict=allow method=GET path=/x address=2001:db8:1::1",
				"kind=flow verdict=allow name=a.test address=203.0.113.1 port=443 protocol=tcp")

			l.run(`for host in evil.test 203.0.113.66 '[2001:db8:1::66]' a.test:8080; do curl -s "http://$host/"; echo -n "$? "; done`, "--allow=a.test").
				exits(0, "6 7 7 7 ", "--allow evil.test\n", "--allow 203.0.113.66:80\n", "--allow '[2001:db8:1::66]:80'\n", "--allow a.test:8080\n")
			l.reached("203.0.113.1:443 [2001:db8:1::1]:443", "203.0.113.66 2001:db8:1::66 203.0.113.1:8080")
			l.asked("a.test")

			l.run(`curl -sS evil.test 203.0.113.66 '[2001:db8:1::66]'`, "--allow=evil.test", "--allow=203.0.113.66:80", "--allow=[2001:db8:1::66]:80").
				prints("hello evil.test/\nhello 203.0.113.66/\nhello [2001:db8:1::66]/\n")
			l.run("curl -s a.test:8080", "--allow=a.test:8080")
			l.reached("203.0.113.66 2001:db8:1::66", "")
			equal(t, "packets reached port 8080", l.arrivals("203.0.113.1:8080")+l.arrivals("[2001:db8:1::1]:8080") > 0, true)
		})
	}
}

func TestNmapSeesPortsAsTheyAre(t *testing.T) {
	for _, scan := range []string{"-sT", "-sS"} {
		for _, host := range []string{"10.10.11.5", "[2001:db8:1::5]"} {
			t.Run(scan+host, func(t *testing.T) {
				l := newLab(t)
				l.asRoot = scan == "-sS"
				l.sink(host+":22", host+":80", host+":9000")
				for _, port := range []string{":24", ":443"} {
					silent, err := l.Listen(host + port)
					check(t, err)
					check(t, socket.Control(silent, func(fd int) error {
						return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}})
					}))
				}
				nmap := "nmap -Pn --max-retries 1 --max-rtt-timeout 1s " + scan + " " + strings.Trim(host, "[]")
				if host[0] == '[' {
					nmap += " -6"
				}
				const states = ` -oG - | grep -o '[0-9]*/[a-z]*/tcp' | xargs`
				const want = "22/open/tcp 23/closed/tcp 24/filtered/tcp 80/open/tcp 443/filtered/tcp\n"
				l.bare(nmap + " -n -p22-24,80,443" + states).prints(want)
				policy := l.policy(`kill_switch { on_outbound_dns = true }
					deny "reads-names" { domains = ["x.test"] }`)
				l.run(nmap+" -p22-24,80,443"+states, policy, "--allow="+host+":1-1000").prints(want)
				l.run(nmap+" -p9000"+states, "--allow="+host+":1-1000").exits(0, "9000/closed/tcp", "--allow")
				l.reached(host+":23", host+":9000")
			})
		}
	}
}

func TestNmapFindsOnlyHostsThatAreUp(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		check(t, l.Run(exec.Command("ip", "route", "add", "unreachable", "10.99.0.2")))
		const script = `nmap -n -sn --max-rtt-timeout 500ms -oG - 10.10.11.5 10.99.0.1 10.99.0.2 2>/dev/null | awk '/Up/ {print $2}'`
		equal(t, "hosts", l.run(script, "--allow=10.0.0.0/8").exits(0).stdout.String(), "10.10.11.5\n")
		l.sink("10.10.11.5:22")
		l.run("nmap -n -p22 10.10.11.5", "--allow=10.10.11.5:22").exits(0, "22/tcp open")
	})
}

func TestEveryPortOfARefusedScanIsAudited(t *testing.T) {
	l := newLab(t)
	l.run("nmap -n -Pn -p1000-1999 10.10.0.9 10.10.11.5", "--allow=10.10.11.5").exits(0, "--allow 10.10.0.9:1000-1999")
	ports := map[uint16]bool{}
	for _, r := range l.records() {
		if r.Verdict == "deny" && r.Address.String() == "10.10.0.9" {
			ports[r.Port] = true
		}
	}
	equal(t, "ports in the log", len(ports), 1000)
	l.reached("10.10.11.5:1999", "10.10.0.9")
}

func TestPing(t *testing.T) {
	l := newLab(t)
	const script = `for host in 10.10.11.5 2001:db8:1::5 10.10.0.9 2001:db8:1::9 10.99.0.1; do ping -n -c1 -W2 $host >/dev/null; echo -n "$? "; done`
	flags := []string{"--allow=icmp://10.10.11.5", "--allow=2001:db8:1::5", "--allow=10.99.0.1"}
	l.run(script, flags...).exits(0, "1 1 1 1 1 ", "ping_group_range")
	l.reached("", "10.10.11.5 2001:db8:1::5")

	l.asRoot = true // by raw sockets
	l.run(script, flags...).exits(0, "0 0 1 1 1 ", "--allow icmp://10.10.0.9")
	l.asRoot = false // by ping sockets
	allowPings(l)
	l.run(script, flags...).exits(0, "0 0 1 1 1 ")
	l.audited("verdict=deny protocol=icmp address=2001:db8:1::9", "verdict=allow protocol=icmp address=10.10.11.5")
	l.reached("10.10.11.5 2001:db8:1::5", "10.10.0.9 2001:db8:1::9")
}

func TestLoopbackPortsCrossOnlyWhenGranted(t *testing.T) {
	l := newLab(t)
	granted, other := l.web("127.0.0.1:11434"), l.web("127.0.0.1:5432")
	l.run(`curl -sS localhost:11434/a '[::1]:11434/b'; curl -s localhost:5432; echo $?`, "--host-port=11434").
		prints("hello localhost:11434/a\nhello [::1]:11434/b\n7\n")
	l.audited("verdict=allow reason=host_port port=11434")
	equal(t, "requests on the granted port", strings.Count(granted.String(), "\n"), 2)
	equal(t, "requests on the other port", other.String(), "")

	l.write("index.html", "inner\n")
	server := l.start(l.wrap([]string{"--publish=8000"}, "bash", "-c", `
		for port in 8000 8001; do
			python3 -m http.server -b 127.0.0.1 $port 2>/dev/null >&2 &
			until curl -s localhost:$port; do sleep 0.05; done
		done; echo ready; wait`))
	server.await("inner\ninner\nready")
	l.bare(`curl -sS localhost:8000; for at in localhost:8001 192.0.2.2:8000; do curl -s $at; echo $?; done`).prints("inner\n7\n7\n")
	l.audited("verdict=allow reason=publish port=8000")
	l.run("echo ran", "--publish=8000").exits(125, "address already in use")
	l.run("echo ran", "--publish=1234", "--host-port=1234").exits(125, "loop")
}
