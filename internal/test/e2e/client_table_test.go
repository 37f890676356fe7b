package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/inspect/trust"
)

var everyClient = flag.Bool("every-client", false, "take the clients that are slow to start through every case too")

// realClient is a row of the table in docs/clients.md.
type realClient struct {
	name    string
	prepare func(*lab)
	// script works with the server at $H, and prints hello.
	script string
	// port is where it goes, unless that is a web port.
	port string
	// noName is what it says when its name is refused, and noWay when its request or its port is.
	noName, noWay string
}

const fullScreen = `#!/usr/bin/python3
import curses, urllib.request
def main(screen):
    screen.addstr(5, 0, "Host?")
    try: text = urllib.request.urlopen("https://" + screen.getstr().decode()).read().decode()
    except OSError as error: text = str(error)
    screen.addstr(2, 0, text)
    screen.addstr(5, 0, "Done.")
    screen.getch()
curses.wrapper(main)
`

// realClients tells pip, apt and npm not to wait between retries, as the page advises.
func realClients() []realClient {
	web := (*lab).servePackages
	return []realClient{
		{"pip", web, `/usr/bin/pip3 install --retries=1 --disable-pip-version-check --no-compile -i https://$H -t new wheel >&2; cat new/text`, "",
			"Name or service not known", "No matching distribution found"},
		{"apt", web, `mkdir -p new/{lists/partial,apt.conf.d,preferences.d}; cd new; echo "deb [trusted=yes] https://$H ./" > sources.list
			echo "Dir \"$PWD\" { Etc .; State .; Cache .; State::status /dev/null; }; Acquire::Retries 0;" > settings; export APT_CONFIG=$PWD/settings
			apt-get update --error-on=any >&2; apt-get download demo >&2; cat demo_1_all.deb`, "",
			"Could not resolve", "403  Forbidden"},
		{"Chromium", web, `chromium --headless --disable-gpu $CHROMIUM_TRUST --dump-dom https://$H/page | finds hello`, "",
			"ERR_NAME_NOT_RESOLVED", "refused by postern"},
		{"npm", web, `npm install --fetch-retries=0 --no-audit --no-update-notifier --registry https://$H --prefix new module >&2; cat new/node_modules/module/text`, "",
			"ENOTFOUND", "403 Forbidden"},
		{"Java", func(l *lab) {
			l.servePackages()
			l.write("Get.java", `public class Get { public static void main(String[] a) throws Exception {
				java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }`)
			l.bare("javac -J-XX:TieredStopAtLevel=1 Get.java").exits(0)
		}, `java -XX:TieredStopAtLevel=1 Get https://$H`, "", "UnknownHostException", "HTTP response code: 403"},
		{"psql", (*lab).servePostgreSQL, `psql -h $H -qAt postgres -c "create temp table t as select 'hello'" -c 'table t'`, "5432",
			"could not translate host name", "Connection refused"},
		{"curl", web, `curl -sS --fail-with-body https://$H`, "", "Could not resolve host", "refused by postern"},
		{"wget", web, `wget -O new https://$H; cat new`, "", "unable to resolve host address", "ERROR 403: Forbidden"},
		{"git over HTTPS", (*lab).serveGit, `git clone -q https://$H/origin new; cat new/text`, "", "Could not resolve host", "remote: refused by postern"},
		{"git over SSH", (*lab).serveSSH, `git -c core.sshCommand="ssh -F $PWD/ssh" clone -q $H:$SERVER_HOME/origin new; cat new/text`, "22",
			"Could not resolve hostname", "Connection refused"},
		{"ssh", (*lab).serveSSH, `ssh -6 -F ssh $H tr a-z A-Z <<< hello | ssh -4 -F ssh $H tr A-Z a-z`, "22", "Could not resolve hostname", "Connection refused"},
		{"go", web, `GOFLAGS=-modcacherw GOSUMDB=off GOPROXY=https://$H GOMODCACHE=$PWD/new go mod download example.com/m@v1.0.0; cat new/example.com/*/text`, "",
			"no such host", "server response: refused by postern"},
		{"Node's fetch", web, `node -e "fetch('https://$H').then(async r => { process.stdout.write(await r.text()); process.exitCode = +!r.ok })"`, "",
			"ENOTFOUND", "refused by postern"},
		{"a musl program", func(l *lab) { l.servePackages(); l.compile("musl-gcc", "fetch.c", "-static") }, `./musl-gcc $H | finds hello`, "",
			"Name does not resolve", "refused by postern"},
		{"nmap", func(l *lab) { l.sink(at("22")...) }, `nmap -Pn -p22 $H | finds '22/tcp open'`, "22",
			"Failed to resolve", "22/tcp closed"},
		{"curses in tmux", func(l *lab) { l.servePackages(); l.write("browse", fullScreen) }, `tmux() { command tmux -S new "$@"; }
			shows() { until [[ $(tmux capture-pane -p) = *$1* ]]; do sleep 0.05; done; }
			tmux new -d -x 100 ./browse; trap 'tmux kill-server' EXIT; shows Host?; tmux send-keys $H Enter; shows Done.
			tmux capture-pane -p | sed -n 3p | finds hello`, "", "Name or service not known", "HTTP Error 403: Forbidden"},
	}
}

// Every host has the client's server. a.test is allowed, b.test only for something else, and evil.test not at all.
// Under run the client's TLS is inspected, and behind serve it is relayed.
func TestRealClients(t *testing.T) {
	const policy = `
		allow "work" {
		  domains = ["a.test"]
		  inspect = %t
		}
		allow "work-over-tcp" {
		  domains = ["a.test"]
		  ports   = [22, 5432]
		}
		allow "other" {
		  domains = ["b.test"]
		  paths   = ["/other"]
		}
		upstream { ca_file = "home/project/ca.pem" }`
	for _, c := range realClients() {
		t.Run(c.name, func(t *testing.T) {
			s := newSegment(t)
			s.asRoot = false
			s.certificate()
			s.Resolver.Set("a.test. A 203.0.113.1", "a.test. AAAA 2001:db8:1::1", "b.test. A 203.0.113.2", "b.test. AAAA 2001:db8:1::2", "evil.test. A 203.0.113.66")
			c.prepare(s.lab)

			inspecting := s.policy(fmt.Sprintf(policy, true))
			run := func(script string) *process { return s.run(script, inspecting) }
			c.works(s.lab, run)
			if !*everyClient && slices.Contains([]string{"Chromium", "Java", "npm", "pip"}, c.name) {
				return
			}
			c.isRefused(s.lab, run, true)

			check(t, os.Remove(s.base+"/audit.jsonl"))
			s.asRoot = true
			s.serve(fmt.Sprintf(policy, false))
			s.asRoot = false
			behind := s.machine(1, 1).trusting().bare
			c.works(s.lab, behind)
			c.isRefused(s.lab, behind, false)

			s.reached("", "203.0.113.2 2001:db8:1::2 203.0.113.66 2001:db8:1::66")
			equal(t, "evil.test was looked up", strings.Contains(strings.Join(s.Resolver.Names(), " "), "evil"), false)
			equal(t, "packets reached a.test", s.arrivals("203.0.113.1")+s.arrivals("2001:db8:1::1") > 0, true)
			equal(t, "a.test was looked up", slices.Contains(s.Resolver.Names(), "a.test"), true)
		})
	}
}

func (c realClient) scriptFor(l *lab, host string) string {
	return `set -eo pipefail; env | grep -iE '^(https?|all)_proxy=' && exit; rm -rf new
		finds() { text=$(cat); echo "$text" >&2; [[ $text = *$1* ]] && echo hello; }
		SERVER_HOME=` + l.home + " H=" + host + "\n" + c.script
}

func (c realClient) works(l *lab, sh func(string) *process) {
	l.t.Helper()
	if p := sh(c.scriptFor(l, "a.test")).exits(0); p.stdout.String() != "hello\n" {
		l.t.Errorf("want hello from %s", p)
	}
	l.awaitRecord("kind=flow verdict=allow name=a.test")
	if c.name != "Chromium" { // which calls its maker
		equal(l.t, "refusals that could trip a kill switch", l.count("verdict=deny")-l.count("reason=service_lookup"), 0)
	}
}

func (c realClient) isRefused(l *lab, sh func(string) *process, inspected bool) {
	l.t.Helper()
	refused := func(host, message, record string) {
		l.t.Helper()
		p := sh(c.scriptFor(l, host))
		// The client's own words count, and not the summary that follows them.
		said, _, _ := strings.Cut(p.stdout.String()+p.stderr.String(), "postern: refused")
		if p.ProcessState.ExitCode() <= 0 || !strings.Contains(said, message) {
			l.t.Errorf("want a failure with %q from %s", message, p)
		}
		l.awaitRecord("verdict=deny name=" + host + " " + record)
	}
	refused("evil.test", c.noName, "kind=dns reason=no_rule")
	switch {
	case c.port != "":
		refused("b.test", c.noWay, "kind=flow port="+c.port)
	case inspected:
		refused("b.test", c.noWay, "kind=http")
	}
}

// trusting gives a lab whose programs run on the machine, and take the lab's certificate as they would a public one.
func (m *machine) trusting() *lab {
	l := *m.lab
	added := trust.Add([]byte(l.bare("sed /END/q ca.pem").stdout.String()), l.env)
	moved := strings.NewReplacer(trust.Folder, l.base+"/trust").Replace
	l.env = []string{"CHROMIUM_TRUST=--ignore-certificate-errors", "EMAIL=t@example.com"}
	for _, variable := range added.Env {
		l.env = append(l.env, moved(variable))
	}
	for path, content := range added.Files {
		if moved(path) != path {
			l.write(moved(path), string(content))
		}
	}
	l.before = func() (err error) {
		for path, file := range added.Covers {
			err = errors.Join(err, unix.Mount(moved(file), path, "", unix.MS_BIND, ""))
		}
		return errors.Join(err, unix.Setns(m.thread.Descriptor(), unix.CLONE_NEWNET))
	}
	return &l
}
