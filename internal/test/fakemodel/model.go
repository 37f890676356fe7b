// Package fakemodel is a scripted stand-in for Ollama's server. Only tests may import it.
package fakemodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// What a scripted Ollama has installed, until Install changes it.
const (
	ChatModel      = "qwen2.5:7b"
	EmbeddingModel = "nomic-embed-text:latest"
	ModelDigest    = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
)

// Model is a scripted Ollama server. It answers each chat request with the next
// reply, in the form that the request asked for, and with status 500 after the last.
//
//	model := fakemodel.NewModel(fakemodel.Calls("ping", `{"host":"10.10.11.5"}`), fakemodel.Answers("It is up."))
//	err := lab.ServeHTTP("127.0.0.1:11434", model.ServeHTTP) // or use model.Transport(), with no socket
//	...
//	model.Chats()[1].Last() // what the model was told of the call
//	model.Heard("root:x:")  // whether any request held this text
//	model.Cancelled()       // whether the client hung up on a reply that had Hang set
//
// It also serves /api/tags, /api/show and /api/embed, whose vectors are close for
// texts that share words. It has types of its own because postern links this
// package, and must not link Ollama's client.
type Model struct {
	// Version, if set before the first request, replaces that of a recent release.
	Version string

	mu        sync.Mutex
	replies   []Reply
	installed []Installed
	chats     []Chat
	bodies    []string
	cancelled bool
}

// Installed is an entry in the list of models.
type Installed struct {
	Name       string `json:"name"`
	Digest     string `json:"digest"`
	RemoteHost string `json:"remote_host,omitempty"`
}

// Chat is a chat request as it arrived.
type Chat struct {
	Model    string
	Messages []struct{ Role, Content string }
	Format   json.RawMessage
	Tools    []struct{ Function struct{ Name string } }
	Options  struct {
		Context int `json:"num_ctx"`
		Predict int `json:"num_predict"`
	}
	Truncate, Shift *bool
}

// Last is the text of the newest message.
func (c Chat) Last() string { return c.Messages[len(c.Messages)-1].Content }

// NewModel scripts a server that has ChatModel and EmbeddingModel.
func NewModel(replies ...Reply) *Model {
	return &Model{replies: replies, installed: []Installed{{Name: ChatModel, Digest: ModelDigest}, {Name: EmbeddingModel, Digest: ModelDigest}}}
}

// Install replaces the list of models.
func (m *Model) Install(models ...Installed) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.installed = models
}

// Chats lists the chat requests so far.
func (m *Model) Chats() []Chat {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.chats)
}

// Heard reports whether any request held the text, as it is or as part of a JSON string.
func (m *Model) Heard(text string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	quoted := quote(text)
	return slices.ContainsFunc(m.bodies, func(body string) bool {
		return strings.Contains(body, text) || strings.Contains(body, quoted[1:len(quoted)-1])
	})
}

// Cancelled reports whether the client has hung up on a reply that had Hang set.
func (m *Model) Cancelled() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cancelled
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var request struct {
		Chat
		Input json.RawMessage
	}
	_ = json.Unmarshal(body, &request)
	m.mu.Lock()
	m.bodies = append(m.bodies, string(body))
	installed := m.installed
	m.mu.Unlock()
	found := slices.IndexFunc(installed, func(i Installed) bool {
		return strings.EqualFold(i.Name, request.Model) || strings.EqualFold(i.Name, request.Model+":latest")
	})
	switch {
	case r.URL.Path == "/api/tags":
		_ = json.NewEncoder(w).Encode(map[string][]Installed{"models": installed})
	case r.URL.Path == "/api/version":
		fmt.Fprintf(w, `{"version":%s}`, quote(cmp.Or(m.Version, "0.24.0")))
	case found < 0:
		fail(w, http.StatusNotFound, fmt.Sprintf("model '%s' not found", request.Model))
	case r.URL.Path == "/api/show":
		fmt.Fprintf(w, `{"capabilities":["completion","tools","embedding"],"remote_host":%s}`, quote(installed[found].RemoteHost))
	case r.URL.Path == "/api/embed":
		embed(w, request.Input)
	case r.URL.Path == "/api/chat":
		m.chat(w, r, request.Chat)
	default:
		http.NotFound(w, r)
	}
}

func (m *Model) chat(w http.ResponseWriter, r *http.Request, chat Chat) {
	reply := Reply{Status: http.StatusInternalServerError, Text: "the script has no more replies"}
	m.mu.Lock()
	if len(m.chats) < len(m.replies) {
		reply = m.replies[len(m.chats)]
	}
	m.chats = append(m.chats, chat)
	m.mu.Unlock()
	if reply.Before != nil {
		reply.Before()
	}
	if reply.Status != 0 {
		fail(w, reply.Status, reply.Text)
		return
	}
	reply.stream(w, chat)
	if reply.Hang {
		<-r.Context().Done()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.cancelled = true
	}
}

// Reply is one scripted reply: a call if Tool is set, else an answer if Answer is, else Text.
type Reply struct {
	// Arguments is sent byte for byte, so it may hold what an encoder would not write.
	Tool, Arguments string
	Answer          string
	// Text is sent as it is in both modes.
	Text string
	// Tokens is the final count. The default is one for each chunk, of four characters.
	Tokens int
	// Reason is why the reply ended, by default "stop". Past num_predict it is "length".
	Reason string
	// Status, if set, fails the request, with Text as the error or else with no body.
	Status int
	// Error, if set, takes the place of the last chunk.
	Error string
	// Cut ends the stream before its last chunk. Hang keeps it open there until the client hangs up.
	Cut, Hang bool
	// Before runs when the request arrives.
	Before func()
}

// Calls is a reply that calls a tool.
func Calls(tool, arguments string) Reply { return Reply{Tool: tool, Arguments: arguments} }

// Answers is a final answer.
func Answers(text string) Reply { return Reply{Answer: text} }

// Plans is a plan with a step for each of the tools.
func Plans(tools ...string) Reply {
	var steps []string
	for _, tool := range tools {
		steps = append(steps, fmt.Sprintf(`{"tool":%s,"purpose":%s}`, quote(tool), quote("use "+tool)))
	}
	return Reply{Text: `{"plan":[` + strings.Join(steps, ",") + `]}`}
}

func (r Reply) chunks(native bool) (chunks []string) {
	text, arguments := r.Text, cmp.Or(r.Arguments, "{}")
	switch {
	case r.Tool != "" && native:
		return []string{fmt.Sprintf(`"tool_calls":[{"function":{"name":%s,"arguments":%s}}]`, quote(r.Tool), arguments)}
	case r.Tool != "":
		text = fmt.Sprintf(`{"tool":%s,"arguments":%s}`, quote(r.Tool), arguments)
	case r.Answer != "" && native:
		text = r.Answer
	case r.Answer != "":
		text = `{"answer":` + quote(r.Answer) + `}`
	}
	for token := range slices.Chunk([]rune(text), 4) {
		chunks = append(chunks, `"content":`+quote(string(token)))
	}
	return chunks
}

func (r Reply) stream(w http.ResponseWriter, chat Chat) {
	chunks := r.chunks(chat.Format == nil)
	tokens, reason := cmp.Or(r.Tokens, len(chunks)), cmp.Or(r.Reason, "stop")
	if limit := chat.Options.Predict; limit > 0 && tokens > limit {
		chunks, tokens, reason = chunks[:min(limit, len(chunks))], limit, "length"
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	for _, chunk := range chunks {
		fmt.Fprintf(w, `{"message":{"role":"assistant",%s},"done":false}`+"\n", chunk)
	}
	_ = http.NewResponseController(w).Flush()
	if r.Error != "" {
		fmt.Fprintf(w, `{"error":%s}`+"\n", quote(r.Error))
	} else if !r.Cut && !r.Hang {
		fmt.Fprintf(w, `{"message":{"role":"assistant"},"done":true,"done_reason":%q,"eval_count":%d}`+"\n", reason, tokens)
	}
}

// embed counts each text's words into a vector, by their hashes.
func embed(w http.ResponseWriter, input json.RawMessage) {
	var texts []string
	if json.Unmarshal(input, &texts) != nil {
		texts = make([]string, 1)
		_ = json.Unmarshal(input, &texts[0])
	}
	vectors := make([][256]float32, len(texts))
	for i, text := range texts {
		vectors[i][0] = 0.01 // no vector is zero
		for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			vectors[i][byte(crc32.ChecksumIEEE([]byte(word)))]++
		}
	}
	_ = json.NewEncoder(w).Encode(map[string][][256]float32{"embeddings": vectors})
}

func fail(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	if message != "" {
		fmt.Fprintf(w, `{"error":%s}`, quote(message))
	}
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}
