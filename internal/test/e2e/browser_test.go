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
	defer func(before bool) { l.asRoot = before }(l.asRoot)
	l.asRoot = false // Chromium will not start as root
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

// lacks waits until no visible element of the kind has the text.
func (b *browser) lacks(selector, text string) {
	b.lab.t.Helper()
	b.until(fmt.Sprintf("![...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))", selector, text))
}

// fits checks a phone's width: nothing runs off the page, and no word of the elements is broken unless it fills a line.
func (b *browser) fits(selector string) {
	b.lab.t.Helper()
	equal(b.lab.t, "the page's width", b.eval("document.documentElement.scrollWidth <= innerWidth"), "true")
	equal(b.lab.t, "what is squeezed", b.eval(fmt.Sprintf(`(all => all.length == 0 ? 'no element' : all.filter(e => {
		const box = e.getBoundingClientRect()
		return box.width < innerWidth / 2 && box.height > 2 * parseFloat(getComputedStyle(e).lineHeight) - 3
	}).map(e => e.innerText))([...document.querySelectorAll(%q)])`, selector)), "")
}

// picture saves the page for a person to look at, as it is and as it prints, if POSTERN_PICTURES names a folder.
func (b *browser) picture(name string) {
	if folder := os.Getenv("POSTERN_PICTURES"); folder != "" {
		check(b.lab.t, os.WriteFile(folder+"/"+name+".png", b.send("Page.captureScreenshot", `{"captureBeyondViewport": true}`).Data, 0o600))
		check(b.lab.t, os.WriteFile(folder+"/"+name+".pdf", b.send("Page.printToPDF", "{}").Data, 0o600))
	}
}

// place brings an element into view, and gives its middle.
func (b *browser) place(selector string) string {
	b.lab.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	b.until(element + ".checkVisibility()")
	b.eval(element + ".scrollIntoView({block: 'nearest'})")
	return b.eval("(r => `\"x\": ${r.x + r.width / 2}, \"y\": ${r.y + r.height / 2}`)(" + element + ".getBoundingClientRect())")
}

func (b *browser) point(place string) {
	b.send("Input.dispatchMouseEvent", `{"type": "mouseMoved", %s}`, place)
}

// click uses the mouse, and so fails on what is covered or disabled.
func (b *browser) click(selector string) {
	b.lab.t.Helper()
	b.clickAt(b.place(selector))
}

func (b *browser) clickAt(place string) {
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.send("Input.dispatchMouseEvent", `{"type": %q, "button": "left", "clickCount": 1, %s}`, event, place)
	}
}

// press types keys, in which \r is Enter, \t is Tab, \b is Backspace and \x1b is Escape.
func (b *browser) press(keys string) {
	for _, r := range keys {
		key, code, text := string(r), 0, string(r)
		if i := strings.IndexRune("\r\t\b\x1b", r); i >= 0 {
			key, code, text = []string{"Enter", "Tab", "Backspace", "Escape"}[i], int(r), strings.Trim(text, "\t\b\x1b")
		}
		b.send("Input.dispatchKeyEvent", `{"type": "keyDown", "key": %q, "windowsVirtualKeyCode": %d, "text": %q}`, key, code, text)
		b.send("Input.dispatchKeyEvent", `{"type": "keyUp", "key": %q, "windowsVirtualKeyCode": %d}`, key, code)
	}
}
