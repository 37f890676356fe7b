//go:build model

package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ollama/ollama/api"
)

const statusPolicy = `
allow "lab" { cidrs = ["10.10.11.0/24"] }

tool "web_status" {
  description = "Read the status page of one host."
  command     = ["curl", "-sS", "--max-time", "10", param.host]
  rules       = ["lab"]
  scope_cidr  = ["10.10.11.0/24"]

  param "host" { type = "address" }
}
`

// everyType has each kind of parameter and limit. Given this pattern as it is, Ollama 0.24.0 crashes.
const everyType = `
tool "bare" {
  description = "Take no arguments."
  command     = ["true"]
}

tool "everything" {
  description = "Take every type."
  command     = ["true", param.a, param.b, param.c, param.d, param.e, param.f, param.g, param.h]

  param "a" {
    type       = "string"
    pattern    = "(?i)\\d+"
    max_length = 4096
  }
  param "b" {
    type = "integer"
    min  = 1
    max  = 9
  }
  param "c" { type = "number" }
  param "d" { type = "bool" }
  param "e" {
    type    = "list"
    pattern = "\\w+"
    default = []
  }
  param "f" { type = "url" }
  param "g" { type = "path" }
  param "h" {
    type = "string"
    enum = ["x", "y\"z"]
  }
}
`

// TestRealModel asserts what postern and Ollama must do, and logs how well the model did.
func TestRealModel(t *testing.T) {
	l := newLab(t)
	ollama := l.realOllama()
	ollama.createChat()
	ollama.create("POSTERN_EMBED_MODEL", api.CreateRequest{Model: "embed", Parameters: map[string]any{"num_thread": 1}})
	check(t, ollama.Create(t.Context(), &api.CreateRequest{
		Model: "toolless", From: "chat", Template: "{{ range .Messages }}{{ .Content }}\n{{ end }}",
	}, func(api.ProgressResponse) error { return nil }))

	visits := new(output)
	check(t, l.ServeHTTP("10.10.11.5:80", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(visits, "x")
		fmt.Fprintln(w, "Status: the disk is 93% full.")
	}))
	const task = "Read the status page of the host 10.10.11.5, and tell me how full its disk is."
	run := func(policy string, flags ...string) *process {
		_ = os.Remove(l.base + "/audit.jsonl")
		return l.unhurried(append([]string{"/run/bin/postern-agent", "run", l.policy(policy), "--audit", l.base + "/audit.jsonl", "--model=chat"}, flags...)...).wait()
	}
	subtest := func(name string, test func(t *testing.T)) {
		t.Run(name, func(sub *testing.T) {
			l.t = sub
			defer func() { l.t = t }()
			test(sub)
		})
	}

	for _, flags := range []string{"--tool-calling=schema", "--tool-calling=schema --plan", "--tool-calling=native", "--tool-calling=native --plan"} {
		subtest(strings.TrimPrefix(flags, "--tool-calling="), func(t *testing.T) {
			before, start := len(visits.String()), time.Now()
			p := run(statusPolicy+"agent { context_tokens = 2048 }", append(strings.Fields(flags), "--max-steps=5", task)...)
			calls := len(visits.String()) - before
			t.Logf("calls that reached the host: %d; right answer: %t; %.0f s\n%s", calls, strings.Contains(p.stdout.String(), "93"), time.Since(start).Seconds(), p)
			if p.ProcessState.ExitCode() != 0 && !strings.Contains(p.stderr.String(), "context is full") {
				p.exits(124, "ran out of steps")
			}
			if calls == 0 && flags == "--tool-calling=schema" {
				t.Error("no call reached the host")
			}
		})
	}
	subtest("every type of parameter makes a grammar", func(t *testing.T) {
		p := run(everyType+"agent { context_tokens = 2048 }", "--max-steps=1", "Call the tool named bare.")
		if t.Log(p); p.ProcessState.ExitCode() != 0 {
			p.exits(124, "ran out of steps")
		}
		if strings.Contains(p.stderr.String(), "the reply was") {
			t.Error("the schema did not hold the model to it")
		}
	})
	subtest("the prompt fills the context", func(*testing.T) {
		run(statusPolicy+"agent { context_tokens = 512 }", strings.Repeat("Count these words. ", 200)).exits(125, "context is full")
	})
	subtest("the budget ends a reply", func(*testing.T) {
		run(statusPolicy+"agent { context_tokens = 2048 }\nkill_switch { on_token_budget_exceeded = 5 }", task).exits(122)
		l.audited("verdict=kill")
	})
	subtest("the digest is pinned", func(t *testing.T) {
		list, err := ollama.List(t.Context())
		check(t, err)
		for _, model := range list.Models {
			if model.Name == "toolless:latest" {
				pin := statusPolicy + fmt.Sprintf("agent { model_digest = %q }", model.Digest[:12])
				run(pin, task).exits(125, "the policy pins")
				run(pin, "--model=toolless", "--tool-calling=native", task).exits(125, "has no tool support")
				return
			}
		}
		t.Error("the model is not listed")
	})
	subtest("a missing model", func(*testing.T) { run(statusPolicy, "--model=absent", task).exits(125, "ollama pull absent") })
	subtest("knowledge is found by its meaning", func(t *testing.T) {
		l.write("notes/logins.md", "Operators must rotate passwords quarterly.\n")
		l.write("notes/storage.md", "Purge old logs whenever disks fill up.\n")
		l.write("notes/lunch.md", "Canteen serves soup on Fridays.\n")
		knowledge := func(words string) *process {
			return l.unhurried(append([]string{"/run/bin/postern-agent", "knowledge"}, strings.Fields(words)...)...).wait()
		}
		knowledge("keygen lab").exits(0)
		knowledge("build --key lab.key --output words notes").exits(0)
		t.Log(knowledge("build --key lab.key --output vectors --embed-model embed notes").exits(0))
		// No query shares a word with a note, so keywords alone find nothing.
		for query, note := range map[string]string{"changing credentials": "logins.md", "drive capacity exhausted": "storage.md", "food menu": "lunch.md"} {
			knowledge("search --key lab.pub words " + query).exits(1)
			knowledge("search --key lab.pub --max-results 1 vectors "+query).exits(0, "[1] "+note)
		}
	})
}

// unhurried starts a program that only the test's own time-out ends.
func (l *lab) unhurried(args ...string) *process {
	command := l.command(args...)
	command.Cancel, command.WaitDelay = nil, 0
	return l.start(command)
}

type realOllama struct {
	*api.Client
	t testing.TB
}

// realOllama starts Ollama on the lab's host, with no models.
func (l *lab) realOllama() realOllama {
	program := os.Getenv("POSTERN_OLLAMA")
	if program == "" {
		l.t.Fatal("run this test with `make test-model`")
	}
	// The lab's user may have no way into the folder of tools.
	l.asRoot = true
	l.unhurried("env", "HOME="+l.t.TempDir(), "OLLAMA_NO_CLOUD=1", program, "serve")
	l.asRoot = false
	client := api.NewClient(&url.URL{Scheme: "http", Host: "127.0.0.1:11434"}, &http.Client{Transport: &http.Transport{
		DialContext: func(_ context.Context, network, address string) (conn net.Conn, err error) {
			err = l.Host.Do(func() error {
				conn, err = net.Dial(network, address)
				return err
			})
			return conn, err
		},
	}})
	eventually(l.t, func() bool { return client.Heartbeat(l.t.Context()) == nil }, func() string { return "Ollama did not start" })
	return realOllama{client, l.t}
}

// createChat imports the chat model with weights of eight bits, as Ollama's own library has the small ones.
func (o realOllama) createChat() {
	template, err := os.ReadFile("../../../deploy/model/chat.tmpl")
	check(o.t, err)
	o.create("POSTERN_CHAT_MODEL", api.CreateRequest{
		Model: "chat", Template: string(template), Quantize: "q8_0",
		Parameters: map[string]any{"stop": []string{"<|im_end|>"}, "temperature": 0, "num_thread": runtime.NumCPU()},
	})
}

// create imports the folder that a variable names. `ollama create` cannot: it
// takes an embedding model's 1_Pooling/config.json for its config.json.
func (o realOllama) create(variable string, request api.CreateRequest) {
	folder := os.DirFS(os.Getenv(variable))
	request.Files = map[string]string{}
	check(o.t, fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(os.Getenv(variable) + "/" + name)
		check(o.t, err)
		defer file.Close()
		hash := sha256.New()
		size, err := io.Copy(hash, file)
		check(o.t, err)
		request.Files[name] = fmt.Sprintf("sha256:%x", hash.Sum(nil))
		return o.CreateBlob(o.t.Context(), request.Files[name], io.NewSectionReader(file, 0, size))
	}))
	check(o.t, o.Create(o.t.Context(), &request, func(api.ProgressResponse) error { return nil }))
}
