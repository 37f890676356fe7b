package knowledge

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/test/fakemodel"

	"github.com/ollama/ollama/api"
)

// topics is an Ollama server whose model knows a few synonyms, which no keyword search could find.
type topics struct {
	model api.ListModelResponse
	// asked is the last text that it embedded.
	asked string
	// room, if set, is how many bytes of a text the model takes.
	room int
	// reply, if set, answers in place of the model.
	reply http.HandlerFunc
}

func newTopics() *topics {
	return &topics{model: api.ListModelResponse{Name: "topics:latest", Digest: strings.Repeat("0123456789abcdef", 4)}}
}

func (s *topics) embedder() Embedder {
	return newOllama(&url.URL{Scheme: "http", Host: "ollama.example.com"}, fakemodel.InMemory(s))
}

func (s *topics) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/api/tags" {
		_ = json.NewEncoder(w).Encode(api.ListResponse{Models: []api.ListModelResponse{s.model}})
		return
	}
	request := struct {
		Input    []string
		Truncate bool
	}{Truncate: true}
	_ = json.NewDecoder(r.Body).Decode(&request)
	if s.reply != nil {
		s.reply(w, r)
		return
	}
	var reply api.EmbedResponse
	for _, s.asked = range request.Input {
		if s.room > 0 && len(s.asked) > s.room {
			if !request.Truncate {
				replying(400, `{"error": "the input length exceeds the context length"}`)(w, r)
				return
			}
			s.asked = s.asked[:s.room]
		}
		vector := []float32{0, 0, 7}
		for i, synonyms := range [][]string{{"password", "credentials"}, {"smb", "samba"}} {
			if text := strings.ToLower(s.asked); strings.Contains(text, synonyms[0]) || strings.Contains(text, synonyms[1]) {
				vector[i], vector[2] = 3, 0
			}
		}
		reply.Embeddings = append(reply.Embeddings, vector)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func TestSearchCombinesWordsAndMeaning(t *testing.T) {
	model := newTopics()
	r, k := recipe(t, labNotes())
	r.Model, r.Embedder = "topics", model.embedder()
	must(Build(t.Context(), r))
	store := serve(t, k, r.Embedder)
	for query, want := range map[string]string{
		"credentials":         "ssh.txt:1",
		"samba":               "smb.md:3 smb.md:7",
		"samba guest":         "smb.md:7 smb.md:3",
		"credentials printer": "hosts.jsonl:1 ssh.txt:1",
	} {
		if got := sources(t, store, query); got != want {
			t.Errorf("%q found %q, want %q", query, got, want)
		}
	}
	if sources(t, store, "\x1b\"ＳＡＭＢＡ\"*  (guest)"); model.asked != "samba guest" {
		t.Errorf("the model was given %q, not the normalised query", model.asked)
	}

	_, err := serve(t, k, nil).Search(t.Context(), "samba")
	wantError(t, err, `needs the embedding model "topics"`)
	model.reply = replying(200, `{"embeddings": [[1, 2]]}`)
	_, err = store.Search(t.Context(), "samba")
	wantError(t, err, "2 dimensions, and the snapshot has 3")
	model.reply, model.model.Digest = nil, "ffff"
	_, err = store.Search(t.Context(), "samba")
	wantError(t, err, `digest "0123456789ab", but that name now has digest "ffff"`)
}

func TestTheEndOfALongTextIsEmbeddedToo(t *testing.T) {
	model := newTopics()
	model.room = 100
	vectors, err := model.embedder().Embed(t.Context(), "topics", []string{"samba", strings.Repeat("word ", 70) + "password"})
	if err != nil || len(vectors) != 2 || vectors[0][1] == 0 || vectors[1][0] == 0 {
		t.Errorf("got %v, %v", vectors, err)
	}
}

func replying(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
}

func TestAFailedBuildLeavesTheLastSnapshot(t *testing.T) {
	r, k := built(t, map[string]string{"a.txt": "password"})
	before := string(must(os.ReadFile(k.Snapshot)))
	for want, spoil := range map[string]func(s *topics, interrupt func()){
		`has no model "topics"`: func(s *topics, _ func()) { s.model.Name = "topics:large" },
		"runs on another host":  func(s *topics, _ func()) { s.model.RemoteHost = "https://cloud.example.com" },
		"gave 0 vectors":        func(s *topics, _ func()) { s.reply = replying(200, "") },
		"no direction":          func(s *topics, _ func()) { s.reply = replying(200, `{"embeddings": [[0, 0]]}`) },
		`out of\x1b memory`:     func(s *topics, _ func()) { s.reply = replying(500, `{"error": "out of\u001b memory"}`) },
		"redirects elsewhere":   func(s *topics, _ func()) { s.reply = replying(307, "") },
		"context canceled":      func(_ *topics, interrupt func()) { interrupt() },
		`now has digest "ffff"`: func(s *topics, _ func()) {
			s.reply = func(w http.ResponseWriter, r *http.Request) {
				s.model.Digest = "ffff"
				replying(200, `{"embeddings": [[1]]}`)(w, r)
			}
		},
	} {
		model := newTopics()
		ctx, interrupt := context.WithCancel(t.Context())
		spoil(model, interrupt)
		r.Model, r.Embedder = "topics", model.embedder()
		_, err := Build(ctx, r)
		interrupt()
		wantError(t, err, want)
		if files := must(os.ReadDir(filepath.Dir(k.Snapshot))); len(files) != 1 || string(must(os.ReadFile(k.Snapshot))) != before {
			t.Errorf("after %q, the snapshot changed or has company: %v", want, files)
		}
	}
}
