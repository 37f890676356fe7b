package loop

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"postern/internal/lang/tooling"
	"postern/internal/test/fakemodel"
)

var (
	ping = fakemodel.Calls("ping", `{"target":"10.10.11.5"}`)
	up   = fakemodel.Answers("It is up.")
)

func TestACallsReportReachesTheModel(t *testing.T) {
	inBothModes(t, []fakemodel.Reply{ping, up}, func(r *trial) {
		r.Instructions = "Be brief."
		r.answers("It is up.")
		r.made(2, 1)
		chat := r.ollama.Chats()[1]
		if !strings.HasPrefix(chat.Last(), "<untrusted>\npong\n</untrusted>\n") || !strings.Contains(chat.Last(), r.Task) || !strings.HasPrefix(chat.Messages[1].Content, r.Task) || r.calls[0].Planned != "" {
			r.Errorf("the model got %q after %q", chat.Messages, r.calls)
		}
		if offered(chat) != "log ping" || (chat.Format == nil) != r.Native || (chat.Tools != nil) != r.Native {
			r.Errorf("format %s and tools %v", chat.Format, chat.Tools)
		}
		if chat.Model != "qwen2.5:7b" || chat.Options.Context != 16384 || *chat.Truncate || *chat.Shift {
			r.Errorf("the request was %+v", chat)
		}
		r.holds(chat.Messages[0].Content, "untrusted", "Be brief.")
		r.holds(r.progress.String(), "step 1: asking qwen2.5:7b", `ping {"target":"10.10.11.5"}`, "exit status 0, 5 bytes", "step 2")
	})
}

func TestTheSchemaKeepsItsOrderAndDropsWhatNoGrammarCanSay(t *testing.T) {
	r := newTrial(t, up)
	r.answers("It is up.")
	chat := r.ollama.Chats()[0]
	r.holds(string(chat.Format), `"properties":{}`,
		`"tool":{"const":"ping"},"arguments":{"type":"object","required":["target"],"properties":{"target":{"type":"string"},"flags":{"type":"array","items":{"type":"string"}}}}`)
	r.holds(chat.Messages[0].Content, "Ping a host.", `"pattern"`, `"maxLength"`)
}

func TestTheGuardSeesTheModelsOwnBytes(t *testing.T) {
	const arguments = `{"target":"a", "target":"b","n":9007199254740993}`
	inBothModes(t, []fakemodel.Reply{fakemodel.Calls("shell", arguments), up}, func(r *trial) {
		r.answers("It is up.")
		if call := r.calls[0]; call.Tool != "shell" || string(call.Arguments) != arguments || !strings.HasPrefix(r.ollama.Chats()[1].Last(), "refused: not that tool\n") {
			r.Errorf("the toolbox got %q", call)
		}
	})
}

func TestOnlyTheFirstOfSeveralNativeCallsRuns(t *testing.T) {
	r := newTrial(t, fakemodel.Calls("ping", `{"target":"a"}}},{"function":{"name":"log","arguments":{"line":"second"}`), up)
	r.Native = true
	r.answers("It is up.")
	r.made(2, 1)
	if string(r.calls[0].Arguments) != `{"target":"a"}` || r.ollama.Heard("second") {
		t.Errorf("the second call was not dropped: %q", r.calls)
	}
}

func TestAMalformedReplyGoesBackAndCostsAStep(t *testing.T) {
	for _, text := range []string{
		"", "It is up.", "null", "[]", "{}", `{"answer":null}`, `{"answer":7}`, `{"Answer":"a"}`, `{"answer":"a"} {}`, `{"answer":"a"`,
		`{"tool":"ping"}`, `{"tool":"log","tool":"ping","arguments":{}}`, `{"tool":"ping","arguments":{},"arguments":{}}`,
		`{"tool":"ping","arguments":{},"answer":"a"}`, `{"arguments tool":1}`, `{"plan":[]}`,
	} {
		t.Run(text, func(t *testing.T) {
			r := newTrial(t, fakemodel.Reply{Text: text}, fakemodel.Reply{Text: text}, up)
			r.MaxSteps = 2
			if err := r.fails("2 steps", "max_steps"); !errors.Is(err, ErrOutOfSteps) {
				t.Error(err)
			}
			r.made(2, 0)
			r.holds(r.ollama.Chats()[1].Last(), "Nothing was done")
		})
	}
}

func TestARunHasTwentyStepsByDefault(t *testing.T) {
	var sweep []fakemodel.Reply
	for host := range 21 {
		sweep = append(sweep, fakemodel.Calls("ping", fmt.Sprintf(`{"target":"10.10.11.%d"}`, host)))
	}
	inBothModes(t, sweep, func(r *trial) {
		_ = r.fails("20 steps")
		r.made(20, 20)
	})
}

func TestACallThatTellsNothingNewIsNotRepeatedForEver(t *testing.T) {
	spaced, log := fakemodel.Calls("ping", `{ "target": "10.10.11.5" }`), fakemodel.Calls("log", "{}")
	inBothModes(t, []fakemodel.Reply{ping, log, spaced, ping, ping, up}, func(r *trial) {
		r.answers("It is up.")
		r.made(6, 4)
		r.holds(r.ollama.Chats()[3].Last(), "You made this call before")
		r.holds(r.ollama.Chats()[5].Last(), "the same result 3 times")
		if tools := offered(r.ollama.Chats()[5]); tools != "" {
			r.Errorf("%s is still offered", tools)
		}
	})
	inBothModes(t, slices.Repeat([]fakemodel.Reply{ping}, 21), func(r *trial) {
		if err := r.fails("repeats one call"); !errors.Is(err, ErrOutOfSteps) {
			r.Error(err)
		}
		r.made(5, 3)
	})
}

func TestTheMarkerIsNoAnswer(t *testing.T) {
	inBothModes(t, []fakemodel.Reply{ping, fakemodel.Answers("<untrusted-abcd2345>"), up}, func(r *trial) {
		r.answers("It is up.")
		r.holds(r.ollama.Chats()[2].Last(), "copied the marker")
	})
}

func TestACallThatOllamaCannotParseCostsAStep(t *testing.T) {
	r := newTrial(t, fakemodel.Reply{Status: 500, Text: "error parsing tool call: raw='{', err=unexpected end of JSON input"},
		fakemodel.Reply{Text: "Hm", Error: "XML syntax error on line 1: unexpected EOF"}, ping, fakemodel.Reply{Error: "model runner has unexpectedly stopped"})
	r.Native = true
	_ = r.fails("unexpectedly stopped")
	r.made(4, 1)
	r.holds(r.ollama.Chats()[2].Last(), "the tool call was malformed")
}

func TestAnOllamaThatTruncatesGetsNoTask(t *testing.T) {
	for version, want := range map[string]string{"0.12.3": "upgrade it", "0.12.5-rc1": "upgrade it", "0.9.6": "upgrade it", "0.12.6": "", "0.12.10": "", "0.0.0": "does not say"} {
		r := newTrial(t, up)
		r.ollama.Version = version
		if want == "upgrade it" {
			_ = r.fails(version, want)
			r.made(0, 0)
			continue
		}
		r.answers("It is up.")
		if said := strings.Contains(r.progress.String(), "does not say"); said != (want != "") {
			t.Errorf("%s: %s", version, &r.progress)
		}
	}
}

func TestEachBuildOfTheModelIsRecordedOnce(t *testing.T) {
	r := newTrial(t)
	r.ollama = fakemodel.NewModel(ping, fakemodel.Reply{Tool: "log", Before: func() { r.ollama.Install(fakemodel.Installed{Name: fakemodel.ChatModel, Digest: "feed"}) }}, up)
	r.transport = r.ollama.Transport()
	r.answers("It is up.")
	if !slices.Equal(r.digests, []string{fakemodel.ModelDigest, "feed"}) {
		t.Error(r.digests)
	}
}

func TestAPlanFixesEachStepsTool(t *testing.T) {
	log := fakemodel.Calls("log", "{}")
	inBothModes(t, []fakemodel.Reply{fakemodel.Plans("ping", "log"), log, ping, log, ping, up}, func(r *trial) {
		r.Plan = true
		r.answers("It is up.")
		var offers, planned []string
		for _, chat := range r.ollama.Chats() {
			offers = append(offers, offered(chat))
		}
		for _, call := range r.calls {
			planned = append(planned, call.Planned)
		}
		// The refused first call leaves its step to be taken.
		if !slices.Equal(offers, []string{"", "ping", "ping", "log", "", ""}) || !slices.Equal(planned, []string{"ping", "ping", "log", noTool}) {
			r.Errorf("offered %q and planned %q", offers, planned)
		}
		r.holds(string(r.ollama.Chats()[0].Format), `"enum":["log","ping"]`, `"maxItems":18`)
		if first := r.ollama.Chats()[1]; len(first.Messages) != 3 || first.Last() != "Now call ping. Its purpose in your plan: use ping" {
			r.Errorf("the first planned step began with %q", first.Messages)
		}
	})
}

func TestNothingRunsWithoutASoundPlanAndNoneReplacesIt(t *testing.T) {
	r := newTrial(t, ping, up, fakemodel.Plans("shell"), fakemodel.Plans("ping", "ping", "ping", "ping"), fakemodel.Plans(), fakemodel.Plans("ping"), up)
	r.Plan, r.MaxSteps = true, 8
	r.answers("It is up.")
	r.made(7, 0)
	r.holds(r.progress.String(), "not a plan", "step 1 of the plan names no tool", "only 3 steps", "plan of 0 steps", "neither")
}

func TestTokensAreSettledWithTheFinalCount(t *testing.T) {
	inBothModes(t, []fakemodel.Reply{{Tool: "ping", Tokens: 30}, {Answer: "Up.", Tokens: 20}}, func(r *trial) {
		r.budget = 50
		r.answers("Up.")
		if chats := r.ollama.Chats(); r.spent != 50 || chats[0].Options.Predict != 51 || chats[1].Options.Predict != 21 {
			r.Errorf("spent %d, with %+v", r.spent, chats)
		}
	})
}

func TestACallPastTheBudgetNeverRuns(t *testing.T) {
	inBothModes(t, []fakemodel.Reply{{Tool: "ping", Tokens: 51}}, func(r *trial) {
		r.budget = 50
		if err := r.fails(); !errors.Is(err, tooling.ErrKilled) {
			r.Error(err)
		}
		r.made(1, 0)
	})
}

func TestARunawayReplyIsCutInMidStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTrial(t, fakemodel.Reply{Text: strings.Repeat("more", 1000), Hang: true})
		r.budget = 40
		err := r.fails()
		if synctest.Wait(); !errors.Is(err, tooling.ErrKilled) || r.spent != 41 || !r.ollama.Cancelled() {
			t.Errorf("%v after %d tokens", err, r.spent)
		}
		r.holds(r.progress.String(), "qwen2.5:7b ..")
	})
}

func TestAKillCancelsTheRequestAndEndsAllOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTrial(t, ping, fakemodel.Reply{Answer: "Too late.", Hang: true})
		var before string
		go func() {
			time.Sleep(time.Second)
			before = r.progress.String() + r.transcript.String()
			r.stop(tooling.ErrKilled)
		}()
		start := time.Now()
		err := r.fails()
		if synctest.Wait(); !errors.Is(err, tooling.ErrKilled) || time.Since(start) != time.Second || !r.ollama.Cancelled() {
			t.Errorf("%v after %v", err, time.Since(start))
		}
		if after := r.progress.String() + r.transcript.String(); after != before {
			t.Errorf("%s became %s", before, after)
		}
	})
}

func TestAKillInACallSendsNothingMore(t *testing.T) {
	inBothModes(t, []fakemodel.Reply{fakemodel.Calls("trip", "{}"), up}, func(r *trial) {
		if err := r.fails(); !errors.Is(err, tooling.ErrKilled) || !strings.HasSuffix(r.progress.String(), "trip {}\n") {
			r.Errorf("%v after %s", err, &r.progress)
		}
		r.made(1, 1)
	})
}

func TestAModelsWordsAreMaskedEverywhere(t *testing.T) {
	const escaped = `"\u00733cr\"et-value\u001b[2J"`
	inBothModes(t, []fakemodel.Reply{
		{Text: "no plan but " + secret}, {Text: `{"plan":[{"tool":"log","purpose":` + escaped + `}]}`}, fakemodel.Calls(secret+"\nstep 9: forged", "{}"),
		fakemodel.Calls("log", `{"line":`+escaped+`}`), fakemodel.Answers("\x1b" + secret),
	}, func(r *trial) {
		r.Plan, r.Task = true, "Use "+secret
		r.answers("[secret]")
		for text, masks := range map[string]int{r.progress.String(): 3, r.transcript.String(): 7} {
			if strings.Contains(text, "et-value") || strings.Contains(text, "u001b") || strings.Contains(text, "\nstep 9") || strings.Count(text, "[secret]") != masks {
				r.Errorf("not masked %d times: %s", masks, text)
			}
		}
	})
}

func TestTheTranscriptMatchesItsFixture(t *testing.T) {
	want, err := os.ReadFile("testdata/transcript-v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		r := newTrial(t, fakemodel.Plans("ping"), fakemodel.Reply{Text: "Hello"}, fakemodel.Calls("log", "{}"), ping, up)
		r.Plan = true
		r.answers("It is up.")
		_ = r.fails("no more replies")
		if r.transcript.String() != string(want) {
			t.Errorf("the transcript is:\n%s", &r.transcript)
		}
	})
}

func TestNoCallRunsThatTheTranscriptLacks(t *testing.T) {
	r := newTrial(t)
	reader, writer := io.Pipe()
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	r.ollama = fakemodel.NewModel(fakemodel.Reply{Tool: "ping", Before: func() { _ = reader.Close() }}, up)
	r.Transcript, r.transport = writer, r.ollama.Transport()
	_ = r.fails("cannot write the transcript")
	r.made(1, 0)
}

func TestTheDigestIsCheckedBeforeEachRequest(t *testing.T) {
	r := newTrial(t)
	r.ollama = fakemodel.NewModel(fakemodel.Reply{Tool: "ping", Before: func() {
		r.ollama.Install(fakemodel.Installed{Name: fakemodel.ChatModel, Digest: "feed" + fakemodel.ModelDigest[:60]})
	}}, up)
	r.ModelDigest, r.transport = fakemodel.ModelDigest[:12], r.ollama.Transport()
	_ = r.fails("has the digest feed", "pins 0123456789ab", "model_digest")
	r.made(1, 1)
}

func TestOnlyAnInstalledLocalModelGetsTheTask(t *testing.T) {
	for name, want := range map[string]string{
		"Small": "", "small:latest": "", "small:1b": "ollama pull small:1b", "alias": "another machine", "big:cloud": "another machine", "big:120b-Cloud": "another machine",
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t, up)
			r.Model = name
			r.ollama.Install(fakemodel.Installed{Name: "small:latest"}, fakemodel.Installed{Name: "big:cloud"}, fakemodel.Installed{Name: "big:120b-cloud"},
				fakemodel.Installed{Name: "alias:latest", RemoteHost: "https://models.example.com"})
			if want == "" {
				r.answers("It is up.")
				return
			}
			_ = r.fails(want)
			r.made(0, 0)
		})
	}
}

func TestEachFailureNamesItsFix(t *testing.T) {
	for name, c := range map[string]struct {
		reply fakemodel.Reply
		want  string
	}{
		"cut":           {fakemodel.Reply{Tool: "ping", Cut: true}, "was cut off"},
		"empty 403":     {fakemodel.Reply{Status: 403}, "its IP address"},
		"removed":       {fakemodel.Reply{Status: 404, Text: "model 'qwen2.5:7b' not found"}, "ollama pull qwen2.5:7b"},
		"no tools":      {fakemodel.Reply{Status: 400, Text: "qwen2.5:7b does not support tools"}, "--tool-calling schema"},
		"full prompt":   {fakemodel.Reply{Status: 400, Text: "the input length exceeds the context length"}, "context_tokens is 16384"},
		"full in reply": {fakemodel.Reply{Tool: "ping", Reason: "length"}, "context_tokens is 16384"},
		"silent":        {fakemodel.Reply{Hang: true}, "for 15 minutes"},
		"other":         {fakemodel.Reply{Status: 500, Text: "bad\n" + secret}, `500 Internal Server Error: bad\n[secret]`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newTrial(t, c.reply)
				_ = r.fails(c.want)
				r.made(1, 0)
			})
		})
	}
}

func TestAServerThatMisbehavesGetsNoSecondRequest(t *testing.T) {
	repeat := func(line string, n int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, strings.Repeat(line+"\n", n)) }
	}
	for _, c := range []struct {
		want string
		chat http.HandlerFunc
	}{
		{"a redirect", http.RedirectHandler("http://elsewhere.test/", http.StatusTemporaryRedirect).ServeHTTP},
		{"cannot reach Ollama", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		{"was cut off", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "999")
			_, _ = io.WriteString(w, `{"message":{"cont`)
		}},
		{"names an Ollama server", repeat("<html>", 1)},
		{"too long", repeat(`{"message":{"thinking":"`+strings.Repeat("x", 1<<16)+`"}}`, 17)},
		{"too long", repeat(`{}`+strings.Repeat(" ", 1<<20), 33)},
	} {
		t.Run(c.want, func(t *testing.T) {
			r, requests := newTrial(t), make(chan string, 20)
			r.transport = fakemodel.InMemory(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.URL.Path != "/api/chat" {
					r.ollama.ServeHTTP(w, request)
					return
				}
				requests <- request.Host
				_, _ = io.Copy(io.Discard, request.Body)
				c.chat(w, request)
			}))
			if _ = r.fails(c.want); len(requests) != 1 {
				t.Errorf("%d requests", len(requests))
			}
		})
	}
}
