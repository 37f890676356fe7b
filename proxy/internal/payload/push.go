// Package payload reads what a request's body asks for, and words the replies that such a client
// understands. It decides nothing. It must refuse whatever two servers could read in two ways.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"postern/internal/lang/outline"
)

// maxCommands is how many bytes a push's commands may take: some ten thousand refs.
const maxCommands = 1 << 20

// PushType is the content type of a Report.
const PushType = "application/x-git-receive-pack-result"

// Push is the commands of git's receive-pack, which come before its pack.
type Push struct {
	Actions []outline.Action
	// Read holds the bytes that were taken from the body.
	Read         []byte
	capabilities []string
}

var (
	command = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:[0-9a-f]{40} ([0-9a-f]{40})|[0-9a-f]{64} ([0-9a-f]{64})) (refs/[^\x00-\x20\x7f~^:?*\[\\%]+)$`)
	})
	shallow = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^shallow [0-9a-f]{40}([0-9a-f]{24})?$`) })
)

// ReadPush reads up to the end of the commands, and no byte of the pack.
func ReadPush(body io.Reader) (*Push, error) {
	var read bytes.Buffer
	p, body := new(Push), io.TeeReader(body, &read)
	for {
		line, flush, err := readLine(body)
		if err == nil && !flush {
			err = p.take(line)
		}
		switch {
		case err != nil:
			return nil, err
		case read.Len() > maxCommands:
			return nil, fmt.Errorf("the push has more than %d KiB of commands: push fewer refs at a time", maxCommands>>10)
		case !flush:
			continue
		case slices.Contains(p.capabilities, "push-options"):
			return nil, errors.New("push options can have a server merge into other branches: push without -o")
		case p.Actions == nil: // git asks so whether it may push, before it sends a large pack
			if n, _ := io.CopyN(io.Discard, body, 1); n > 0 {
				return nil, errors.New("the push has data, but no command")
			}
			p.Actions = []outline.Action{outline.Formality}
		}
		p.Read = read.Bytes()
		return p, nil
	}
}

func readLine(body io.Reader) (line string, flush bool, err error) {
	var head [4]byte
	if _, err := io.ReadFull(body, head[:]); err != nil {
		return "", false, errors.New("the push ends before its commands do")
	}
	size, err := strconv.ParseUint(string(head[:]), 16, 16)
	switch {
	case err == nil && size == 0:
		return "", true, nil
	case err != nil || size <= 4:
		return "", false, errors.New("the body is not in git's protocol")
	}
	text := make([]byte, size-4)
	if _, err := io.ReadFull(body, text); err != nil {
		return "", false, errors.New("the push ends before its commands do")
	}
	return strings.TrimSuffix(string(text), "\n"), false, nil
}

func (p *Push) take(line string) error {
	if shallow().MatchString(line) {
		return nil
	}
	line, capabilities, _ := strings.Cut(line, "\x00")
	p.capabilities = append(p.capabilities, strings.Fields(capabilities)...)
	found := command().FindStringSubmatch(line)
	switch {
	case line == "push-cert":
		return errors.New("a signed push has its commands inside the certificate: push with --no-signed")
	case found == nil, strings.Contains(found[3], ".."), strings.Contains(found[3], "//"):
		return errors.New("a command of the push is malformed, or names a ref that servers read differently")
	case strings.Trim(found[1]+found[2], "0") == "":
		p.Actions = append(p.Actions, outline.Delete+outline.Action(found[3]))
	default:
		p.Actions = append(p.Actions, outline.Update+outline.Action(found[3]))
	}
	return nil
}

// Report is how a server says that it has rejected every ref. It is nil if the client did not ask for one.
func (p *Push) Report(why func(outline.Action) string) []byte {
	if !slices.Contains(p.capabilities, "report-status") && !slices.Contains(p.capabilities, "report-status-v2") {
		return nil
	}
	report := appendLine(nil, "unpack ok\n")
	for _, a := range p.Actions {
		report = appendLine(report, "ng "+a.Name()+" "+why(a)+"\n")
	}
	report = append(report, "0000"...)
	if !slices.Contains(p.capabilities, "side-band-64k") {
		return report
	}
	var banded []byte
	for piece := range slices.Chunk(report, 32<<10) {
		banded = appendLine(banded, "\x01"+string(piece))
	}
	return append(banded, "0000"...)
}

func appendLine(to []byte, line string) []byte {
	const longest = 65516
	line = line[:min(len(line), longest)]
	return fmt.Appendf(to, "%04x%s", len(line)+4, line)
}
