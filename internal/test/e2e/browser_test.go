package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// browser is one tab of a headless Chromium on the lab's host, driven over its DevTools pipe.
type browser struct {
	*process
	commands *os.File
	replies  *bufio.Reader
	serial   int
	tab      string
	// thrown collects the exceptions that the page did not catch.
	thrown []string
}

func (l *lab) browser() *browser {
	l.t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		program = "chromium-browser" // as Fedora has it
	}
	command := l.command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+l.home+"/chromium", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions", "--disable-dev-shm-usage", "--hide-scrollbars", "--no-startup-window")
	theirCommands, commands, err := os.Pipe()
	check(l.t, err)
	replies, theirReplies, err := os.Pipe()
	check(l.t, err)
	command.ExtraFiles = []*os.File{theirCommands, theirReplies}
	b := &browser{process: l.start(command), commands: commands, replies: bufio.NewReader(replies)}
	_, _ = theirCommands.Close(), theirReplies.Close()
	l.t.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) // its helpers too
		_, _ = commands.Close(), replies.Close()
		if b.thrown != nil {
			l.t.Error("the page threw: ", b.thrown)
		}
	})
	target := b.send("Target.createTarget", `{"url": "about:blank"}`).TargetID
	b.tab = b.send("Target.attachToTarget", `{"targetId": %q, "flatten": true}`, target).SessionID
	b.send("Runtime.enable", "{}")
	b.resize(1280, 900)
	return b
}

type browserResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
}

// send makes a call of the DevTools protocol, whose parameters are given as a format.
func (b *browser) send(method, format string, args ...any) browserResult {
	t := b.lab.t
	t.Helper()
	b.serial++
	_, err := fmt.Fprintf(b.commands, `{"id": %d, "sessionId": %q, "method": %q, "params": %s}`+"\x00", b.serial, b.tab, method, fmt.Sprintf(format, args...))
	for err == nil {
		var message []byte
		if message, err = b.replies.ReadBytes(0); err != nil {
			break
		}
		var reply struct {
			ID     int
			Method string
			Result browserResult
			Error  json.RawMessage
		}
		switch err = json.Unmarshal(message[:len(message)-1], &reply); {
		case reply.Method == "Runtime.exceptionThrown":
			b.thrown = append(b.thrown, string(message))
		case reply.ID != b.serial:
		case reply.Error != nil && method != "Runtime.evaluate": // which fails while a page loads
			err = fmt.Errorf("%s", reply.Error)
		default:
			return reply.Result
		}
	}
	t.Fatalf("%s: %v\n%s", method, err, &b.stderr)
	return browserResult{}
}

func (b *browser) resize(width, height int) {
	b.send("Emulation.setDeviceMetricsOverride", `{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}`, width, height)
}

func (b *browser) open(link string) { b.send("Page.navigate", `{"url": %q}`, link) }

// eval gives the value of an expression as text, or else its exception.
func (b *browser) eval(expression string) string {
	b.lab.t.Helper()
	return b.send("Runtime.evaluate", `{"expression": %q, "awaitPromise": true}`, "(async () => String(await ("+expression+")))().catch(String)").Result.Value
}

func (b *browser) until(expression string) {
	b.lab.t.Helper()
	poll(b.lab.t, 30*time.Millisecond, patience/3, func() bool { return b.eval(expression) == "true" }, func() string {
		return fmt.Sprintf("%s is %s, with this page:\n%s", expression, b.eval(expression), b.eval("document.body.innerText"))
	})
}

// shows waits until an element is visible, and has each of the texts.
func (b *browser) shows(selector string, texts ...string) {
	b.lab.t.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf("(e => e.checkVisibility() && e.innerText.includes(%q))(document.querySelector(%q))", text, selector))
	}
}

// click uses the mouse, and so fails on what is covered or disabled.
func (b *browser) click(selector string) {
	b.lab.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	b.until(element + ".checkVisibility()")
	b.eval(element + ".scrollIntoView({block: 'nearest'})")
	place := b.eval("(r => `\"x\": ${r.x + r.width / 2}, \"y\": ${r.y + r.height / 2}`)(" + element + ".getBoundingClientRect())")
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.send("Input.dispatchMouseEvent", `{"type": %q, "button": "left", "clickCount": 1, %s}`, event, place)
	}
}

// press types keys, in which \r is Enter, \t is Tab and \b is Backspace.
func (b *browser) press(keys string) {
	for _, r := range keys {
		key, code, text := string(r), 0, string(r)
		if i := strings.IndexRune("\r\t\b", r); i >= 0 {
			key, code, text = []string{"Enter", "Tab", "Backspace"}[i], int(r), strings.Trim(text, "\t\b")
		}
		b.send("Input.dispatchKeyEvent", `{"type": "keyDown", "key": %q, "windowsVirtualKeyCode": %d, "text": %q}`, key, code, text)
		b.send("Input.dispatchKeyEvent", `{"type": "keyUp", "key": %q, "windowsVirtualKeyCode": %d}`, key, code)
	}
}
