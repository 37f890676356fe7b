package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// oddName has markup, two ways to start a terminal's escape, and a reversal of what follows.
const oddName = "<b>\x1b[2J\u009b\u202e"

// console starts one for the lab's control socket, and returns its link.
func (l *lab) console() (p *process, link string) {
	l.t.Helper()
	p = l.start(l.command(postern, "console", "--control", l.base+"/control", "--listen", "localhost:7070"))
	p.await("\n")
	return p, strings.TrimSpace(p.stdout.String())
}

// TestConsoleInABrowser is one long story, since a browser is slow to start.
func TestConsoleInABrowser(t *testing.T) {
	l := newLab(t)
	seen, ended := l.web("203.0.113.1:80", "10.10.11.9:80"), l.echoes("10.10.11.5:7")
	console, link := l.console()
	b := l.browser()
	b.open("http://127.0.0.1:7070/")
	b.shows("#login", "needs its token")
	b.open(link)
	b.shows("#waiting", "Waiting for a supervisor")
	equal(t, "the address bar", b.eval("location.href"), "http://127.0.0.1:7070/")
	contains(t, b.eval("document.body.innerHTML = '<b>'"), "TrustedHTML")

	const rules = `
		allow "echo" { cidrs = ["10.10.11.5"] }
		deny "printer" { cidrs = ["10.10.11.9"] }
		kill "vault" { cidrs = ["10.10.0.10"] }
		ask "names" {
		  domains   = ["a.test"]
		  timeout_s = 600
		}`
	const step = "step() { until [ -e $1 ]; do sleep 0.05; done; }; "
	p := l.startAsking(rules, step+`exec 3<>/dev/tcp/10.10.11.5/7; step refused; curl -s 10.10.11.9
		curl -s -x $POSTERN_PROXY --request-target 'http://b.test/<img/src=x/onerror=alert(1)>' b.test
		printf 'CONNECT <script>\xe2\x80\xae:443 HTTP/1.1\r\n\r\n' >/dev/tcp/$(echo ${POSTERN_PROXY#http://} | tr : /)
		curl -s a.test/rejected; curl -s a.test/approved; step never`)
	b.shows("#flows", "10.10.11.5:7", "echo")
	b.shows("#refusals", "Nothing has been refused")

	// A refusal appears, while the focus and what was typed stay.
	b.press("eb.test:4")
	l.write("refused", "")
	b.shows("#refusals", "10.10.11.9:80", "printer at policy.hcl:3", `<script>\u202e`, "/onerror=alert")
	b.shows("#top", "10.10.11.9:80", "a deny rule matches")
	equal(t, "elements from a client", b.eval("document.querySelectorAll('main img, main script').length"), "0")
	b.press("43\r")
	b.shows("#answer", "b.test:443", "no rule allows it")
	l.policy(rules + "\n" + `allow "later" { domains = ["b.test"] }`)
	l.ctl("reload").exits(0)
	l.policy("")
	b.shows("#answer", "an allow rule matches", "later")
	b.press("/x\r")
	b.shows("#answer", "is not a target")

	// A held flow is rejected with the mouse, and the next approved with the keyboard.
	b.shows("#pending", "a.test:80")
	first := b.eval("document.querySelector('[data-do=reject]').dataset.id")
	b.click("[data-do=reject]")
	b.shows("#confirm", "Reject a.test:80")
	b.click("#yes")
	b.until(fmt.Sprintf("document.querySelector('[data-do=reject]').dataset.id != %q", first))
	b.press("w\t\t")
	b.until("document.activeElement.dataset.do == 'approve'")
	b.eval("document.querySelector('#pending .name').textContent = 'stale'") // the focus must outlast the refresh that mends this
	b.shows("#pending", "a.test:80")
	b.press("\r")
	b.shows("#confirm", "Approve a.test:80")
	l.reached("10.10.11.5", "203.0.113.1 10.10.11.9")
	b.press("\t\r")
	p.await("hello a.test/approved")
	equal(t, "what the far side saw", seen.String(), "a.test/approved\n")
	b.shows("#pending", `allow "a.test:80" {`)
	b.shows("#plot", "2 held", "0 killed")

	// Cancel is the default. The run ends with its kill, and the page still says why.
	b.click("#sessions [data-do=kill]")
	b.press("\r")
	b.until("!document.querySelector('#confirm').open")
	l.ctl("sessions").exits(0, "active")
	b.click("#sessions [data-do=kill]")
	b.click("#yes")
	p.wait().exits(122)
	serversWereReset(t, ended, 1)
	b.shows("#notices", "The supervisor has ended")
	b.shows("#kills", "an operator said so", "a.test:80/approved")
	b.lacks("#pending", "Approved")

	// Nobody looks while the next run is killed, and another takes its place.
	b.open("about:blank")
	p = l.startAsking(rules, step+"step followed; curl -s 10.10.11.9; curl -s 10.10.0.10")
	eventually(t, func() bool { return strings.Count(console.stderr.String(), "showing run") == 2 }, console.stderr.String)
	l.write("followed", "")
	p.wait().exits(122)
	gateway := l.serveWith("--policy="+l.write(l.base+"/"+oddName+".hcl", rules), "--listen-proxy=127.0.0.1:3128")
	b.open(link)
	b.shows("#files", `<b>\u{1b}[2J\u{9b}\u{202e}.hcl`)
	b.shows("#kills", "10.10.0.10:80", "a kill rule matches", "vault at policy.hcl:4", "10.10.11.9:80")

	l.bare("curl -s -x 127.0.0.1:3128 10.10.0.10")
	b.shows("#sessions", "quarantined")
	b.press("/nobody")
	b.shows("#sessions", "Nothing here matches")
	b.press(strings.Repeat("\b", len("nobody")))
	b.click("[data-do=release]")
	b.click("#yes")
	b.shows("#sessions", "active")
	l.audited("reason=released")
	check(t, gateway.Process.Kill())
	b.shows("#notices", "has gone without a word")
	equal(t, "a button that is left", b.eval("document.querySelector('[data-do=kill]').disabled"), "true")
	console.stop()
	b.shows("#notices", "The console cannot be reached")
}

// ask fills Explain in, and sends it.
func (b *browser) ask(target, client string) {
	b.eval(fmt.Sprintf("(f => { f.target.value = %q; f.source.value = %q })(document.querySelector('#explain').elements)", target, client))
	b.click("#explain button")
}

func TestConsoleAtAGateway(t *testing.T) {
	s := newSegment(t)
	anna, bob := s.machine(1, 1), s.machine(2, 2)
	s.web("203.0.113.1:80", "10.10.11.7:80", "10.10.11.8:80", "10.10.11.20:80", "10.10.11.21:80")
	ended := s.echoes("10.10.11.5:7", "[2001:db8:1::1]:7")
	rules := `
		client "anna" { mac = "` + anna.mac + `" }
		allow "echo" { cidrs = ["10.10.11.5", "2001:db8:1::1"] }
		allow "metered" {
		  cidrs = ["10.10.11.7"]
		  limits { flows_per_minute = 1 }
		}
		allow "records" {
		  cidrs  = ["10.10.11.8"]
		  taints = ["private"]
		}
		allow "web" {
		  cidrs          = ["203.0.113.1"]
		  unless_tainted = ["private"]
		}
		ask "racks" {
		  cidrs     = ["10.10.11.20/31"]
		  timeout_s = 600
		}
		kill "vault" { cidrs = ["10.10.0.10"] }
	`
	gateway := s.serve(rules)
	_, link := s.console()
	b := s.browser()
	b.open(link)

	// A machine is one client at both of its addresses.
	four, six := anna.tcp("10.10.11.5:7"), anna.tcp("[2001:db8:1::1]:7")
	b.shows("#sessions", "anna", anna.ipv4, anna.ipv6)
	equal(t, "sessions", b.eval("document.querySelectorAll('#sessions tbody tr').length"), "1")
	b.click("#flows [data-do=reset]")
	b.shows("#confirm", "Reset [2001:db8:1::1]:7 of anna")
	b.click("#yes")
	wasReset(t, six)
	serversWereReset(t, ended, 1)
	alive(t, four)

	// The answer follows the client's budgets and taints, by any of its names, with no second question.
	b.ask("10.10.11.7:80", anna.ipv6)
	b.shows("#answer", "for anna", "an allow rule matches")
	equal(t, "the one flow, which asking did not spend", anna.reaches("10.10.11.7"), true)
	b.shows("#answer", "deny", "flows_per_minute")
	b.ask("203.0.113.1:80", anna.mac)
	b.shows("#answer", "an allow rule matches")
	anna.reaches("10.10.11.8")
	b.shows("#answer", "deny", "records")
	b.click("[data-do=untaint]")
	b.click("#yes")
	b.shows("#answer", "an allow rule matches")
	b.ask("10.10.11.9:80", "anna")
	b.shows("#answer", "add this rule to the policy", `cidrs   = ["10.10.11.9"]`)
	rules += b.eval("document.querySelector('#answer .lines').innerText.replace(/.*\\n/, '')") + "\n"
	s.policy(rules)
	s.ctl("reload").exits(0)
	b.shows("#answer", "an allow rule matches")
	for _, c := range [][3]string{{"a.test:443", "nobody", `no client "nobody"`}, {"a.test:443", "", "no rule allows it"}, {"a.test:99999", "", "99999"}} {
		b.ask(c[0], c[1])
		b.shows("#answer", c[2])
		b.lacks("#answer", "--")
	}

	// What is under the pointer stays there, though the question above it has gone.
	for i, m := range []*machine{bob, anna} {
		m.sh("curl -s -m 0.2 10.10.11.20")
		b.until(fmt.Sprint("document.querySelectorAll('[data-do=approve]').length == ", i+1))
	}
	suggested := b.eval("[...document.querySelectorAll('#pending pre')].map(e => e.textContent).join('')")
	s.bare("postern policy check " + s.write("pasted.hcl", rules+suggested)).exits(0)
	first, place := b.eval("document.querySelector('[data-do=approve]').dataset.id"), b.place(".question:nth-child(2) [data-do=approve]")
	b.picture("console-waiting")
	b.point(place)
	b.shows("#state", "paused")
	s.ctl("reject " + first).exits(0)
	b.until("document.title.includes('1 waiting')")
	b.clickAt(place)
	b.shows("#confirm", "Approve 10.10.11.20:80 for anna")
	b.click("#yes")
	b.shows("#approvals", "10.10.11.20:80", "anna", "racks")
	b.shows("#pending", "Approved") // which moves the form
	b.ask("10.10.11.20:80", "anna")
	b.shows("#answer", "(approved)")
	b.click("[data-do=withdraw]")
	b.shows("#confirm", "Withdraw 10.10.11.20:80 for anna")
	b.click("#yes")
	b.shows("#answer", "(ask_rule)")
	b.lacks("#pending", "Approved")
	s.audited("reason=withdrawn session=anna")

	// The filter takes a pasted URL, and is never on unseen. Refusals that are pushed out are counted.
	bob.sh("for i in $(seq 130); do echo >/dev/udp/10.10.12.$i/9; done; dig @10.77.0.1 pasted.example.com").exits(0)
	b.shows("#refusals", "pasted.example.com", "earlier refusals can be found only in the log")
	b.press("\x1b/https://user@Pasted.example.com/a/b?c=d")
	b.shows("#refusals", "1 of ", "lookup of pasted.example.com")
	b.shows("#sessions", "Nothing here matches")
	b.press("\x1b")
	b.shows("#sessions", "anna")
	equal(t, "the filter", b.eval("document.querySelector('#filter').value"), "")

	// A quarantine shows in the answer and on the card, across a restart under the open page.
	b.ask("10.10.11.5:7", "anna")
	b.shows("#answer", "an allow rule matches")
	anna.reaches("10.10.0.10")
	b.shows("#answer", "deny", "the client is quarantined")
	b.shows("#kills .heading", "anna", "quarantined")
	gateway.stop()
	b.shows("#answer", "No supervisor")
	s.serve(rules)
	b.shows("#state", "live")
	b.shows("#answer", "the client is quarantined")
	b.shows("#kills .heading", "quarantined")
	b.click("[data-do=release]")
	b.click("#yes")
	b.shows("#kills .heading", "released")
	b.shows("#answer", "an allow rule matches")

	anna.tcp("[2001:db8:1::1]:7")
	bob.sh("dig @10.77.0.1 downloads.mirror.example.com; curl -s -m 0.2 10.10.11.21")
	b.shows("#flows", "2001:db8:1::1")
	b.shows("#refusals", "downloads.mirror")
	b.picture("console")
	b.resize(375, 700)
	b.fits(".column td .name, .column td .link")
	b.picture("console-phone")
}

func TestConsoleAnswersOnlyItsPage(t *testing.T) {
	l := newLab(t)
	l.serveWith("--allow=a.test", "--listen-proxy=127.0.0.1:3128")
	l.bare("curl -s -x 127.0.0.1:3128 b.test")
	_, link := l.console()
	_, token, _ := strings.Cut(link, "#token=")
	bearer, kill := "-H 'Authorization: Bearer "+token+"' ", ` -d '{"id": "127.0.0.1"}' 127.0.0.1:7070/api/kill`
	status := func(args string) string {
		return l.bare("curl -s -o /dev/null -w '%{http_code}' " + args).stdout.String()
	}
	for args, want := range map[string]string{
		"127.0.0.1:7070/api/view": "401",
		kill:                      "401",
		kill + "?token=" + token:  "401",
		"-H 'Authorization: Bearer " + token[1:] + "'" + kill:        "401",
		bearer + "-H 'Host: rebound.test:7070'" + kill:               "421",
		"-H 'Host: 127.0.0.1.rebound.test' 127.0.0.1:7070":           "421",
		bearer + "-H 'Origin: http://evil.test'" + kill:              "403",
		bearer + "-H 'Origin: http://127.0.0.1:8000'" + kill:         "403",
		bearer + "-H 'Origin: null'" + kill:                          "403",
		bearer + "-H 'Sec-Fetch-Site: same-site'" + kill:             "403",
		bearer + "-X GET" + kill:                                     "404",
		bearer + "-d {} 127.0.0.1:7070/api/reload":                   "404",
		bearer + "-d {} 127.0.0.1:7070/api/kill":                     "409",
		bearer + `-d "$(printf %3000s)"` + kill:                      "400",
		bearer + "-H 'Host: localhost:8000' 127.0.0.1:7070/api/view": "200",
	} {
		equal(t, args, status(args), want)
	}
	equal(t, "kills", l.count("verdict=kill"), 0)
	equal(t, "the page's own request", status(bearer+"-H 'Origin: http://127.0.0.1:7070' -H 'Sec-Fetch-Site: same-origin'"+kill), "200")
	equal(t, "kills", l.count("verdict=kill"), 1)
	l.bare("curl -si 127.0.0.1:7070").exits(0, "default-src 'none'", "frame-ancestors 'none'")

	for address, cause := range map[string]string{
		":7071": "not on loopback", "0.0.0.0:7071": "not on loopback", "192.0.2.2:7071": "not on loopback", "a.test:7071": "not on loopback",
		"7071": "not an address with a port", "127.0.0.1:70710": "not an address with a port", "127.0.0.1:7070": "in use",
	} {
		l.bare("postern console --listen "+address).exits(2, cause)
	}
}

func TestAgentCannotReachTheConsole(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.1:80")
	_, link := l.console()
	_, token, _ := strings.Cut(link, "#token=")
	// Even the token, and a rule for every address, are not enough.
	script := `try() { curl -sm 5 -o /dev/null -w '%{http_code} ' -H 'Host: 127.0.0.1:7070' -H 'Authorization: Bearer ` + token + `' "$@"; }
		try 203.0.113.1; try 127.0.0.1:7070/api/view; try ${POSTERN_PROXY%:*}:7070/api/view; try 192.0.2.2:7070/api/view
		try -p -x $POSTERN_PROXY 127.0.0.1:7070/api/view; try -p -x $POSTERN_PROXY localhost:7070/api/view`
	flags := []string{"--allow=0.0.0.0/0", "--control=" + l.base + "/control"}
	equal(t, "statuses", l.run(script, flags...).stdout.String(), "200 000 000 000 000 000 ")
	l.audited("address=127.0.0.1 port=7070 verdict=deny")
	// An operator who opens the port on purpose leaves only the token in the way.
	opened := l.run(strings.Split(script, "\n")[0]+"; try 127.0.0.1:7070/api/view; curl -s 127.0.0.1:7070/api/view", append(flags, "--host-port=7070")...)
	opened.exits(0, "200 the token is missing")
}

func TestCtlShowsNoEscapes(t *testing.T) {
	l := newLab(t)
	policy := l.write(l.base+"/"+oddName+".hcl", `allow "a" { domains = ["a.test"] }`)
	l.serveWith("--policy="+policy, "--listen-proxy=127.0.0.1:3128")
	l.write(policy, "allow \"a\" { domains = [\""+oddName+"\"] }")
	for _, args := range []string{"reload", "status", "status --json", "kill '" + oddName + "'", "approve '" + oddName + "'"} {
		p := l.ctl(args)
		said := p.stdout.String() + p.stderr.String()
		if !strings.Contains(said, "[2J") || strings.ContainsAny(said, "\x1b\u009b\u202e") {
			t.Errorf("ctl %q said %q", args, said)
		}
	}
}
