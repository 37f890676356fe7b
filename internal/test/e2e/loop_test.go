package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"postern/internal/test/fakemodel"
)

const loopPolicy = `
allow "lab" { cidrs = ["10.10.11.0/24"] }

tool "fetch" {
  description = "Read a host's front page."
  command     = ["curl", "-sS", param.host]
  rules       = ["lab"]

  param "host" { type = "address" }
}

tool "post" {
  description = "Post to a host."
  command     = ["curl", "-sS", "-d", "x", param.host]
  rules       = ["lab"]

  param "host" { type = "address" }
}
`

var fetchFive = fakemodel.Calls("fetch", `{"host":"10.10.11.5"}`)

// scriptedOllama listens where postern-agent looks for Ollama by default.
func (l *lab) scriptedOllama(replies ...fakemodel.Reply) *fakemodel.Model {
	model := fakemodel.NewModel(replies...)
	check(l.t, l.ServeHTTP("127.0.0.1:11434", model.ServeHTTP))
	return model
}

func (l *lab) startLoop(policy string, flags ...string) *process {
	args := []string{"/run/bin/postern-agent", "run", l.policy(policy), "--audit", l.base + "/audit.jsonl"}
	return l.start(l.command(append(append(args, flags...), "Look at the host.")...))
}

func TestLoopCallsAToolAndAnswers(t *testing.T) {
	for _, mode := range []string{"schema", "native"} {
		t.Run(mode, func(t *testing.T) {
			l := newLab(t)
			seen := l.web("10.10.11.5:80", "10.10.11.6:80")
			model := l.scriptedOllama(fakemodel.Calls("fetch", `{"host":"10.10.11.5","host":"10.10.11.6"}`), fakemodel.Calls("shell", "{}"), fetchFive, fakemodel.Answers("It says\x1b[2J hello."))
			p := l.startLoop(loopPolicy, "--tool-calling", mode, "--transcript", l.base+"/transcript.jsonl").wait().exits(0, "step 4")
			if answer := p.stdout.String(); !strings.HasSuffix(answer, " hello.\n") || strings.Contains(answer+p.stderr.String(), "\x1b") {
				t.Errorf("the answer is not plain: %s", p)
			}
			equal(t, "requests at the far side", seen.String(), "10.10.11.5/\n")
			contains(t, model.Chats()[3].Last(), "hello 10.10.11.5/", "untrusted")
			contains(t, l.read(l.base+"/transcript.jsonl"), `"tool_calling":"`+mode, `"status":121`, `"kind":"answer"`)
			l.audited("kind=tool tool=fetch verdict=deny", "kind=tool tool=shell verdict=deny", "kind=tool tool=fetch verdict=allow")
		})
	}
}

func TestLoopHoldsAModelToItsPlan(t *testing.T) {
	for _, mode := range []string{"schema", "native"} {
		t.Run(mode, func(t *testing.T) {
			l := newLab(t)
			l.web("10.10.11.5:80", "10.10.11.6:80", "10.10.11.7:80")
			l.scriptedOllama(fakemodel.Plans("fetch"), fakemodel.Calls("post", `{"host":"10.10.11.6"}`), fetchFive,
				fakemodel.Calls("fetch", `{"host":"10.10.11.7"}`), fakemodel.Answers("Done."))
			l.startLoop(loopPolicy, "--plan", "--tool-calling", mode).wait().exits(0, "1. fetch", "Done.")
			l.reached("10.10.11.5", "10.10.11.6 10.10.11.7")
			equal(t, "refused calls", l.count("kind=tool verdict=deny"), 2)
		})
	}
}

func TestLoopRunsOutOfSteps(t *testing.T) {
	l := newLab(t)
	model := l.scriptedOllama(fakemodel.Reply{Text: "Hm."}, fakemodel.Reply{Text: "Hm."}, fakemodel.Answers("Too late."))
	l.startLoop(loopPolicy+"agent { max_steps = 2 }").wait().exits(124, "no answer after 2 steps")
	equal(t, "requests", len(model.Chats()), 2)
}

func TestLoopIsKilledPastItsTokenBudget(t *testing.T) {
	l := newLab(t)
	l.web("10.10.11.5:80", "10.10.11.6:80")
	model := l.scriptedOllama(fetchFive, fakemodel.Reply{Tool: "fetch", Arguments: `{"host":"10.10.11.6"}` + strings.Repeat(" ", 400), Hang: true})
	p := l.startLoop(loopPolicy + "kill_switch { on_token_budget_exceeded = 50 }").wait().exits(122)
	equal(t, "the answer", p.stdout.String(), "")
	eventually(t, model.Cancelled, func() string { return "the request was not cancelled" })
	l.reached("10.10.11.5", "10.10.11.6")
	l.audited("verdict=kill")
}

func TestLoopEndsOnASignalWhileTheModelThinks(t *testing.T) {
	l := newLab(t)
	model := l.scriptedOllama(fakemodel.Reply{Hang: true})
	p := l.startLoop(loopPolicy)
	eventually(t, func() bool { return len(model.Chats()) > 0 }, p.String)
	check(t, p.Process.Signal(syscall.SIGINT))
	p.wait().exits(130)
}

func TestLoopSaysHowToMendItsModel(t *testing.T) {
	l := newLab(t)
	l.startLoop(loopPolicy).wait().exits(125, "cannot reach Ollama at http://127.0.0.1:11434", "ollama serve")
	model := l.scriptedOllama(fakemodel.Answers("Pinned."), fakemodel.Reply{Tool: "fetch", Arguments: fetchFive.Arguments, Cut: true},
		fetchFive, fakemodel.Answers("Fetched."))
	l.startLoop(loopPolicy, "--model", "absent").wait().exits(125, "ollama pull absent")
	l.startLoop(loopPolicy+`agent { model_digest = "feedfeedfeed" }`).wait().exits(125, "the policy pins feedfeedfeed")
	equal(t, "requests", len(model.Chats()), 0)
	l.startLoop(loopPolicy+fmt.Sprintf("agent { model_digest = %q }", fakemodel.ModelDigest)).wait().exits(0, "Pinned.")
	l.startLoop(loopPolicy).wait().exits(125, "was cut off")
	l.reached("", "10.10.11.5")
	l.startLoop(loopPolicy).wait().exits(0, "Fetched.")
	l.reached("10.10.11.5", "")
}

func TestLoopTakesAnOllamaHostWithOnlyAPort(t *testing.T) {
	l := newLab(t)
	check(t, l.ServeHTTP("127.0.0.1:11500", fakemodel.NewModel(fakemodel.Answers("Found.")).ServeHTTP))
	l.env = append(l.env, "OLLAMA_HOST=:11500")
	l.startLoop(loopPolicy).wait().exits(0, "Found.")
}

func TestLoopSendsItsContextOnlyToOllama(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.8:3128", "203.0.113.9:80")
	check(t, l.ServeHTTP("10.10.11.2:11434", http.RedirectHandler("http://203.0.113.9/", http.StatusTemporaryRedirect).ServeHTTP))
	l.env = append(l.env, "HTTP_PROXY=http://203.0.113.8:3128")
	l.startLoop(loopPolicy, "--ollama", "http://10.10.11.2:11434").wait().exits(125, "a redirect")
	l.reached("10.10.11.2", "203.0.113.8 203.0.113.9")
}
