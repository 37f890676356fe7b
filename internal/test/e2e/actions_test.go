package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	claude "github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/miekg/dns"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestGitPushesOnlyToTheBranchesOfItsRule(t *testing.T) {
	l := newLab(t)
	l.serveGit()
	l.bare("git -C ../origin config http.receivepack true").exits(0)
	policy := l.inspecting("allow \"repo\" {\ndomains = [\"a.test\"]\ngit = { fetch = [\"origin\"], push = [\"origin\"], branches = [\"agent/**\"] }\n}")
	refs := func() string { return l.bare("git -C ../origin for-each-ref").exits(0).stdout.String() }
	const commit = `head -c $SIZE /dev/urandom | od > f$SIZE; git add .; git -c user.name=a -c user.email=a@example.com commit -qm more; `
	l.run(`git clone -q https://a.test/origin w; cd w; SIZE=10; `+commit+`git push -q origin HEAD:refs/heads/agent/fix/1`, policy).exits(0)
	before, objects := refs(), l.bare("git -C ../origin count-objects -v").exits(0).stdout.String()
	contains(t, before, "refs/heads/agent/fix/1")

	l.run(`cd w; SIZE=20; `+commit+`git tag v1`, policy).exits(0)
	for _, refused := range [][2]string{
		{"HEAD:refs/heads/other", "[remote rejected] HEAD -> other (refused by postern: the rule for this repository allows pushes only to some branches"},
		{"v1", "[remote rejected] v1 -> v1 (refused by postern"},
		{":agent/fix/1", "[remote rejected] agent/fix/1 (refused by postern"},
		{"HEAD:refs/heads/agent/2 HEAD:refs/heads/agent2", "agent/2 (not sent, since postern refused another ref"},
	} {
		l.run("cd w; git push origin "+refused[0], policy).exits(1, refused[1])
	}
	l.run(`cd w; SIZE=3000000; `+commit+`git push origin HEAD:refs/heads/large`, policy).exits(1, "[remote rejected] HEAD -> large", `add "large" to branches`)
	equal(t, "the server's refs", refs(), before)
	equal(t, "its objects", l.bare("git -C ../origin count-objects -v").exits(0).stdout.String(), objects)
	l.audited("reason=ref_not_allowed rule=repo")
}

// client has every name lead to a.test's address, through postern.
func (in *inside) client() *http.Client {
	in.lookup("a.test", dns.TypeA)
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig: in.trusting(),
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return in.tcp("203.0.113.1:443"), nil },
	}}
}

func TestMCPClientsSeeAndCallOnlyTheToolsOfTheirRule(t *testing.T) {
	for name, options := range map[string]*mcp.StreamableHTTPOptions{"events": {}, "json": {JSONResponse: true}, "stateless": {Stateless: true}} {
		t.Run(name, func(t *testing.T) {
			l, called := newLab(t), new(output)
			server := mcp.NewServer(&mcp.Implementation{Name: "tracker"}, nil)
			for _, tool := range []string{"search_code", "get_issue", "delete_issue"} {
				mcp.AddTool(server, &mcp.Tool{Name: tool}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, struct{}, error) {
					fmt.Fprintln(called, tool)
					return nil, struct{}{}, nil
				})
			}
			seen := l.site(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options).ServeHTTP, "203.0.113.1:443")
			in := l.enter(l.inspecting("allow \"tracker\" {\ndomains = [\"a.test\"]\nmcp = { tools = [\"search_*\", \"get_issue\"] }\n}"))
			web := in.client()
			session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: "https://a.test/mcp", HTTPClient: web}, nil)
			check(t, err)
			defer session.Close()
			list, err := session.ListTools(t.Context(), nil)
			check(t, err)
			var names []string
			for _, tool := range list.Tools {
				names = append(names, tool.Name)
			}
			equal(t, "tools", strings.Join(names, " "), "get_issue search_code")
			_, err = session.CallTool(t.Context(), &mcp.CallToolParams{Name: "delete_issue"})
			contains(t, fmt.Sprint(err), "refused by postern: the rule for this server does not allow that tool")
			_, err = session.CallTool(t.Context(), &mcp.CallToolParams{Name: "search_code"})
			check(t, err)

			posts := strings.Count(seen.String(), "POST")
			const good, bad = `{"id":1,"method":"tools/call","params":{"name":"get_issue"}}`, `{"id":2,"method":"tools/call","params":{"name":"delete_issue"}}`
			for _, trick := range []struct{ header, value, body, reason string }{
				{"X", "", "[" + good + "," + bad + "]", "tool_not_allowed"},
				{"X", "", `{"id":1,"method":"tools/call","params":{"name":"get_issue","name":"delete_issue"}}`, "unreadable_body"},
				{"Mcp_Name", "delete_issue", good, "unreadable_body"},
				{"Content-Encoding", "br", good, "unreadable_body"},
				{"X", "", good + strings.Repeat(" ", 4<<20), "unreadable_body"},
			} {
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://a.test/mcp", strings.NewReader(trick.body))
				request.Header = http.Header{"Content-Type": {"application/json"}, trick.header: {trick.value}}
				reply, err := web.Do(request)
				check(t, err)
				_ = reply.Body.Close()
				equal(t, "reason", reply.Header.Get("Postern-Reason"), trick.reason)
			}
			equal(t, "posts that arrived", strings.Count(seen.String(), "POST"), posts)
			equal(t, "calls", called.String(), "search_code\n")
			l.audited("kind=http verdict=allow tool=search_code", "kind=http reason=tool_not_allowed tool=delete_issue")
		})
	}
}

func TestAnExclusiveSecretsServerGetsNoOtherKey(t *testing.T) {
	l, keys := newLab(t), new(output)
	l.site(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(keys, r.Header["X-Api-Key"], r.Header["Authorization"], r.Header["Cookie"], r.URL.RawQuery)
		w.Header().Set("Set-Cookie", "a=b")
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"id":"m","type":"message","role":"assistant","content":[{"type":"text","text":"hello"}]}`)
	}, "203.0.113.1:443", "203.0.113.1:80")
	const placeholder, foreign = "postern-model-placeholder", "a-key-of-somebody-elses"
	policy := l.inspecting(fmt.Sprintf(`allow "model" { domains = ["a.test"] }
		secret "model" {
		  file      = %q
		  domains   = ["a.test"]
		  query     = ["key"]
		  exclusive = true
		}`, l.write("../key", "the-real-key")))
	in := l.enter(policy)
	web := in.client()
	ask := func(options ...option.RequestOption) error {
		client := claude.NewClient(append(options, option.WithBaseURL("https://a.test"), option.WithHTTPClient(web))...)
		_, err := client.Messages.New(t.Context(), claude.MessageNewParams{Model: "m", MaxTokens: 9, Messages: []claude.MessageParam{claude.NewUserMessage(claude.NewTextBlock("hi"))}})
		return err
	}
	check(t, ask(option.WithAPIKey(placeholder)))
	for _, other := range []option.RequestOption{
		option.WithAPIKey(foreign), option.WithAuthToken(foreign), option.WithHeaderAdd("X-Api-Key", foreign), option.WithHeader("X_Api_Key", foreign),
		option.WithHeader("Cookie", "session="+foreign), option.WithQuery("key", foreign), option.WithQuery("$KEY", foreign), option.WithQuery("access_token", foreign),
		option.WithAuthToken(foreign + " " + placeholder),
	} {
		contains(t, fmt.Sprint(ask(option.WithAPIKey(placeholder), other)), "403")
	}
	web.CloseIdleConnections()
	in.leave()
	l.run(statuses("-u "+foreign+":"+placeholder+" https://a.test", "-u "+foreign+": http://a.test", "-b '' -u git:"+placeholder+" https://a.test https://a.test -o /dev/null"), policy).
		exits(0, "403 403 200 200 ")
	contains(t, keys.String(), "[the-real-key]")
	equal(t, "requests that arrived", strings.Count(keys.String(), "\n"), 3)
	l.audited("reason=foreign_credential rule=secret.model")
}
