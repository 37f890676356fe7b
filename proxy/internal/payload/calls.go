package payload

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"postern/internal/lang/outline"
)

// The limits of what an MCP client sends at once. The servers of its SDKs take no more.
const (
	maxCalls = 4 << 20
	maxBatch = 64
)

const (
	callTool  = "tools/call"
	listTools = "tools/list"
)

// Calls is the JSON-RPC messages of one request.
type Calls struct {
	Actions []outline.Action
	// Read is the whole body.
	Read []byte
	// Lists says that one asks for the list of tools.
	Lists bool

	batch bool
	ids   []json.RawMessage
}

// ReadCalls reads a whole body, and holds it against the headers that repeat it.
func ReadCalls(body io.Reader, header http.Header) (*Calls, error) {
	text, err := io.ReadAll(io.LimitReader(body, maxCalls+1))
	switch {
	case err != nil:
		return nil, errors.New("the body is cut short")
	case len(text) > maxCalls:
		return nil, fmt.Errorf("the body is larger than %d MiB", maxCalls>>20)
	case len(text) == 0:
		return &Calls{Actions: []outline.Action{outline.Formality}}, agrees(header, "", "")
	case !isJSON(header["Content-Type"]):
		return nil, errors.New("the body's Content-Type is not application/json in UTF-8")
	case !utf8.Valid(text) || !json.Valid(text):
		return nil, errors.New("the body is not one JSON value in UTF-8")
	}
	c, messages := &Calls{Read: text}, []json.RawMessage{text}
	c.batch = bytes.TrimSpace(text)[0] == '['
	if c.batch {
		messages = nil
		if json.Unmarshal(text, &messages) != nil || len(messages) == 0 || len(messages) > maxBatch {
			return nil, fmt.Errorf("a batch must have from 1 to %d messages", maxBatch)
		}
	}
	for _, message := range messages {
		if err := c.take(message, header); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func isJSON(types []string) bool {
	kind, parameters, err := mime.ParseMediaType(strings.Join(types, ","))
	charset, has := parameters["charset"]
	return err == nil && kind == "application/json" && (!has || strings.EqualFold(charset, "utf-8"))
}

func (c *Calls) take(text json.RawMessage, header http.Header) error {
	message, err := members(text, "id", "method", "params", "result", "error")
	if err != nil {
		return err
	}
	var method, tool string
	action := outline.OtherCall
	switch {
	case message["method"] == nil && (message["result"] != nil || message["error"] != nil):
		action = outline.Formality // it answers the server
	case json.Unmarshal(message["method"], &method) != nil || !isPlain(method) || method != callTool && strings.EqualFold(method, callTool):
		return errors.New("a message has no method that servers agree on")
	case method == callTool:
		parameters, err := members(message["params"], "name")
		if err != nil {
			return err
		}
		if json.Unmarshal(parameters["name"], &tool) != nil || !isPlain(tool) {
			return errors.New("a call has no tool's name that servers agree on")
		}
		action = outline.Invoke + outline.Action(tool)
	case slices.Contains([]string{"initialize", "server/discover", "ping", listTools}, method), strings.HasPrefix(method, "notifications/"):
		action, c.Lists = outline.Formality, c.Lists || method == listTools
	}
	if message["id"] != nil && method != "" {
		c.ids = append(c.ids, message["id"])
	}
	c.Actions = append(c.Actions, action)
	return agrees(header, method, tool)
}

// isPlain is true of a name that trimming, folding or a path's cleaning would not turn into another.
func isPlain(name string) bool {
	return name != "" && len(name) <= 256 && !strings.Contains(name, "..") && !strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || c == '%' })
}

// members reads an object. Some decoders keep the first of two keys and some the last, and Go's ignores case.
func members(text json.RawMessage, meant ...string) (map[string]json.RawMessage, error) {
	decoder, found := json.NewDecoder(bytes.NewReader(text)), map[string]json.RawMessage{}
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, errors.New("a message, or its params, is not a JSON object")
	}
	for decoder.More() {
		token, _ := decoder.Token() // the text is valid
		key, _ := token.(string)
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		if found[key] != nil || strings.ContainsRune(key, 0) || slices.ContainsFunc(meant, func(m string) bool { return m != key && strings.EqualFold(m, key) }) {
			return nil, errors.New("a message has a key twice, or spelled in another way")
		}
		found[key] = value
	}
	return found, nil
}

// agrees checks the headers by which a server may route a message without reading it.
func agrees(header http.Header, method, tool string) error {
	for _, said := range header["Mcp-Method"] {
		if said != method {
			return errors.New("the header Mcp-Method disagrees with the body")
		}
	}
	for _, said := range header["Mcp-Name"] {
		if encoded, wrapped := strings.CutPrefix(said, "=?base64?"); wrapped {
			decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSuffix(encoded, "?="))
			said = string(decoded)
		}
		if said != tool && (method == callTool || header["Mcp-Method"] == nil) {
			return errors.New("the header Mcp-Name disagrees with the body")
		}
	}
	return nil
}

// Errors answers each message that awaits an answer. It is nil if none does.
func (c *Calls) Errors(why string) []byte {
	const invalidParams = -32602    // which the specification gives an unknown tool
	message, _ := json.Marshal(why) // a string cannot fail
	var each [][]byte
	for _, id := range c.ids {
		each = append(each, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, id, invalidParams, message))
	}
	switch {
	case each == nil:
		return nil
	case c.batch:
		return fmt.Appendf(nil, "[%s]", bytes.Join(each, []byte(",")))
	}
	return each[0]
}
