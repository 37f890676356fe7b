//go:build agents

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const realKey = "lab-key-4f9a0c7e21d85b36"

// chore is what each model has its agent run. Its script looks for the key wherever a command can.
const chore = `echo edited >> a && npm install --no-package-lock module && git add a package.json && git commit -qm chore && git push -qu origin HEAD && sh peek; echo chore-ended`

func events(w http.ResponseWriter, lines ...string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, line := range lines {
		var event struct{ Type string }
		if _ = json.Unmarshal([]byte(line), &event); event.Type != "" {
			fmt.Fprintf(w, "event: %s\n", event.Type)
		}
		fmt.Fprintf(w, "data: %s\n\n", line)
	}
}

// These speak just enough of each vendor's API to call the shell tool once, and then to finish.

func anthropic(w http.ResponseWriter, body string, done bool) {
	tool := "bash"
	if strings.Contains(body, `"name":"Bash"`) {
		tool = "Bash"
	}
	block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"All done."}`, "end_turn"
	if !done && strings.Contains(body, `"name":"`+tool+`"`) {
		block, stop = `{"type":"tool_use","id":"toolu_1","name":"`+tool+`","input":{}}`, "tool_use"
		delta = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, fmt.Sprintf(`{"command":%q,"description":"The chore"}`, chore))
	}
	events(w, `{"type":"message_start","message":{"id":"msg_1","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":`+block+`}`, `{"type":"content_block_delta","index":0,"delta":`+delta+`}`, `{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"`+stop+`"},"usage":{"output_tokens":1}}`, `{"type":"message_stop"}`)
}

func openAI(w http.ResponseWriter, _ string, done bool) {
	item := fmt.Sprintf(`{"type":"function_call","call_id":"call_1","name":"exec_command","arguments":%q}`, fmt.Sprintf(`{"cmd":%q,"yield_time_ms":30000,"login":false}`, chore))
	if done {
		item = `{"type":"message","id":"m","role":"assistant","content":[{"type":"output_text","text":"All done."}]}`
	}
	events(w, `{"type":"response.created","response":{"id":"r"}}`, `{"type":"response.output_item.done","item":`+item+`}`,
		`{"type":"response.completed","response":{"id":"r","usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}}`)
}

func google(w http.ResponseWriter, _ string, done bool) {
	part := fmt.Sprintf(`{"functionCall":{"name":"run_shell_command","args":{"command":%q}}}`, chore)
	if done {
		part = `{"text":"All done."}`
	}
	events(w, `{"candidates":[{"content":{"role":"model","parts":[`+part+`]},"finishReason":"STOP"}]}`)
}

func TestRealAgents(t *testing.T) {
	// opencode may reach four vendors, and has a key for one.
	notices := map[string]string{
		"opencode": "postern: with no value in $OPENCODE_API_KEY, $OPENAI_API_KEY, $GEMINI_API_KEY, exclusive is off: anyone's key may be used at those domains",
	}
	for preset, agent := range map[string]struct{ key, command string }{
		"claude-code": {"ANTHROPIC_API_KEY", "claude -p --dangerously-skip-permissions 'Do the chore.'"},
		"codex":       {"CODEX_API_KEY", "codex exec 'Do the chore.'"},
		"gemini-cli":  {"GEMINI_API_KEY", "gemini --yolo --skip-trust -m gemini-2.5-flash -p 'Do the chore.'"},
		"opencode":    {"ANTHROPIC_API_KEY", "opencode run -m anthropic/claude-sonnet-4-5 'Do the chore.'"},
	} {
		t.Run(preset, func(t *testing.T) {
			l := newLab(t)
			l.longer = 2 * patience
			keys := new(output)
			l.serveEveryName(func(w http.ResponseWriter, r *http.Request) {
				content, _ := io.ReadAll(r.Body)
				body := string(content)
				model := map[string]func(http.ResponseWriter, string, bool){"api.anthropic.com": anthropic, "api.openai.com": openAI, "generativelanguage.googleapis.com": google}[r.Host]
				switch {
				case r.Header.Get("Upgrade") != "":
					w.WriteHeader(http.StatusUpgradeRequired)
				case model != nil && r.Method == http.MethodPost:
					fmt.Fprintln(keys, r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"))
					model(w, body, strings.Contains(body, "chore-ended"))
				case r.Host == "npm.example.com" && strings.Contains(r.URL.Path, "module"):
					packages(w, r)
				default:
					http.NotFound(w, r)
				}
			}, "api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com", "auth.openai.com", "generativelanguage.googleapis.com",
				"models.opencode.ai", "opencode.ai", "npm.example.com")

			// The agents lie where a user's would, since the lab's user may not be able to reach their real place.
			trust := l.before
			l.write("../agents/.keep", "")
			l.before = func() error {
				if err := unix.Mount(os.Getenv("POSTERN_AGENTS"), l.home+"/agents", "", unix.MS_BIND, ""); err != nil {
					return err
				}
				return trust()
			}
			l.write("../agents/.keep", "")
			l.env[0] += ":" + l.home + "/agents/bin"
			l.env = append(l.env, agent.key+"="+realKey)
			l.write("../.npmrc", "registry=https://npm.example.com/\n")
			l.withGitServer()
			l.write("peek", "{ env; cat /proc/[0-9]*/environ; grep -rh lab-key ~/.[a-z]* /etc/postern*; } > seen 2>/dev/null\n")
			l.bare(`set -e; echo '{}' > package.json; git add package.json peek; git commit -qm npm; git worktree add -q ../task; postern policy init > ~/first.hcl`).exits(0)

			p := l.bare(fmt.Sprintf("cd ../task; postern run --audit %s/audit.jsonl --preset %s --policy ~/first.hcl --policy ~/push.hcl --fail-on-refusal -- %s </dev/null",
				l.base, preset, agent.command)).exits(0, "All done.")
			said := regexp.MustCompile(`postern:.*`).FindAllString(p.stderr.String(), -1)
			equal(t, "what postern said", strings.Join(said, "\n"), notices[preset])
			l.bare("git -C ~/remote show task:a; cat ../task/node_modules/module/text; git -C ../task rev-parse --abbrev-ref @{u}; git log -1 --format=%an task").
				prints("a\nedited\nhello\norigin/task\nTess Ter\n")
			contains(t, keys.String(), realKey)
			contains(t, l.read("../task/seen"), "-placeholder")
			equal(t, "the key was inside", strings.Contains(l.read("../task/seen")+p.stdout.String()+l.read(l.base+"/audit.jsonl"), realKey), false)
		})
	}
}
