package payload

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// maxMessage bounds one message of a server's that is held to be read.
const maxMessage = 32 << 20

var errTooLong = fmt.Errorf("a message of the server's is larger than %d MiB", maxMessage>>20)

// Filter keeps the tools that a client may call in the lists that a server sends it.
type Filter func(tool string) bool

// Whole filters a reply that is one JSON value.
func (keep Filter) Whole(body io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(body, maxMessage+1))
	if len(text) > maxMessage {
		return nil, errTooLong
	}
	return keep.message(text), err
}

// message returns text itself unless a tool has to go.
func (keep Filter) message(text []byte) []byte {
	if !bytes.Contains(text, []byte(`"tools"`)) {
		return text
	}
	var batch []json.RawMessage
	if json.Unmarshal(text, &batch) == nil {
		for i := range batch {
			batch[i] = keep.message(batch[i])
		}
		text, _ = json.Marshal(batch) // here and below, all was JSON already
		return text
	}
	var message, result map[string]json.RawMessage
	var tools []json.RawMessage
	if json.Unmarshal(text, &message) != nil || json.Unmarshal(message["result"], &result) != nil || json.Unmarshal(result["tools"], &tools) != nil {
		return text
	}
	kept := slices.DeleteFunc(slices.Clone(tools), func(text json.RawMessage) bool {
		var tool struct{ Name string }
		return json.Unmarshal(text, &tool) != nil || !keep(tool.Name)
	})
	if len(kept) < len(tools) {
		result["tools"], _ = json.Marshal(kept)
		message["result"], _ = json.Marshal(result)
		text, _ = json.Marshal(message)
	}
	return text
}

// Events filters an event stream. Only an event's data waits, and only for its end.
func (keep Filter) Events(body io.Reader) io.Reader {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxMessage)
	return &events{keep: keep, lines: lines}
}

type events struct {
	keep  Filter
	lines *bufio.Scanner
	// data holds the values of the event's data fields, each with a line end.
	data  []byte
	ready bytes.Buffer
}

func (e *events) Read(buffer []byte) (int, error) {
	for e.ready.Len() == 0 && e.lines.Scan() {
		line := e.lines.Bytes()
		if value, isData := bytes.CutPrefix(line, []byte("data:")); isData {
			e.data = append(append(e.data, bytes.TrimPrefix(value, []byte(" "))...), '\n')
			if len(e.data) > maxMessage {
				return 0, errTooLong
			}
			continue
		}
		if len(line) == 0 && e.data != nil {
			for part := range bytes.SplitSeq(e.keep.message(e.data[:len(e.data)-1]), []byte("\n")) {
				fmt.Fprintf(&e.ready, "data: %s\n", part)
			}
			e.data = nil
		}
		fmt.Fprintf(&e.ready, "%s\n", line)
	}
	if err := e.lines.Err(); err != nil && e.ready.Len() == 0 {
		return 0, err
	}
	return e.ready.Read(buffer)
}
