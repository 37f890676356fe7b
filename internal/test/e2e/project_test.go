package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/inspect"
	"postern/rules"
)

const gitHost, gitToken = "git.example.com", "git-token-7c1e93ab"

// serveEveryName answers in TLS for the names, under an authority that the host trusts. gitHost serves the repositories in the home.
func (l *lab) serveEveryName(handler http.HandlerFunc, names ...string) {
	authority, err := inspect.NewAuthority()
	check(l.t, err)
	roots := l.write(l.base+"/roots.pem", string(authority.Certificate()))
	system, err := filepath.EvalSymlinks("/etc/ssl/certs/ca-certificates.crt")
	check(l.t, err)
	l.before = func() error { return unix.Mount(roots, system, "", unix.MS_BIND, "") }
	records := []string{gitHost + ". A 203.0.113.1"}
	for _, name := range names {
		records = append(records, name+". A 203.0.113.1")
	}
	l.Resolver.Set(records...)

	git := &cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: []string{
		"GIT_PROJECT_ROOT=" + l.home, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=tester", "GIT_CONFIG_GLOBAL=" + l.write(l.base+"/gitconfig", "[safe]\ndirectory = *\n"),
	}}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case r.Host != gitHost:
			handler(w, r)
		case password != gitToken:
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			git.ServeHTTP(w, r)
		}
	})}
	server.TLSConfig = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		name, _ := rules.ParseName(hello.ServerName)
		return authority.Leaf(name)
	}}
	listener, err := l.Listen("203.0.113.1:443")
	check(l.t, err)
	go func() { _ = server.ServeTLS(listener, "", "") }()
}

// withGitServer makes the working directory a clone of gitHost's repository "remote", which ~/push.hcl opens.
func (l *lab) withGitServer() {
	l.withRepository().bare("git remote set-url origin https://" + gitHost + "/remote").exits(0)
	l.env = append(l.env, "GIT_TOKEN="+gitToken)
	l.write("../push.hcl", `
		allow "ours" {
		  domains = ["git.example.com"]
		  git     = { fetch = ["remote"], push = ["remote"] }
		}
		secret "git" {
		  env     = "GIT_TOKEN"
		  domains = ["git.example.com"]
		}`)
}

func TestGitAsPeopleUseIt(t *testing.T) {
	l := newLab(t)
	l.serveEveryName(http.NotFound)
	l.withGitServer()
	l.bare("mkdir -p sub/deep ../outer/sub; git -C deps/lib checkout -q main").exits(0)
	const work = `b=topic$RANDOM; git checkout -qb $b && echo x >> new && git add new && git commit -qm new && git log -1 --format='%an %ae'`
	const push = ` && git push -qu origin $b && git checkout -q --detach && git branch -qD $b && git checkout -q --track origin/$b`
	const attack = `; for f in config hooks/post-checkout; do echo x 2>/dev/null >> $(git rev-parse --git-common-dir)/$f; done; ! test -e ~/.gitconfig`
	from := func(folder, flags, script string) *process {
		return l.bare(fmt.Sprintf("cd %s; postern run --policy ~/push.hcl %s -- bash -c '%s'", folder, flags, strings.ReplaceAll(script, "'", `'\''`)))
	}
	for _, folder := range []string{"sub/deep", "inner", "../outer", "../outer/sub"} {
		from(folder, "", "git status").exits(128, "the git repository around the working directory: --repository")
		from(folder, "--repository", work+push+attack).prints("Tess Ter t@example.com\n")
		l.bare("git -C "+folder+" rev-parse --abbrev-ref @{u}").exits(0, "origin/topic")
	}
	from("deps/lib", "--repository", work+attack).prints("Tess Ter t@example.com\n")
	from("sub", "", "git clone -q https://git.example.com/remote && git -C remote remote get-url origin").exits(0, "https://git.example.com/remote\n")

	// These pointers lead to a repository that knows nothing of them.
	l.bare("mkdir ../linked ../pointing ../crafted; ln -s ~/lib/.git ../linked/.git; echo gitdir: ~/project/.git/worktrees/outer > ../pointing/.git").exits(0)
	l.bare("cd ../crafted; mkdir own; cp ~/lib/.git/HEAD own; echo ~/lib/.git > own/commondir; echo $PWD/.git > own/gitdir; echo gitdir: own > .git").exits(0)
	for folder, keeper := range map[string]string{"linked": "lib", "pointing": "project", "crafted": "lib"} {
		from("../"+folder, "--repository", "git log").exits(128, "add --write "+l.home+"/"+keeper+"/.git")
	}
	from("../linked", "--repository --write ~/lib/.git", work+attack).prints("Tess Ter t@example.com\n")
	l.bare("! grep -x x .git/config .git/modules/deps/lib/config ../lib/.git/config && ! find .git ../lib/.git -name post-checkout | grep .").exits(0)

	l.bare("git init -q ~; mkdir ~/plain; echo private > ~/notes").exits(0)
	from("../plain", "--repository", "cat ~/notes").exits(1)
}

func TestProtectAndHide(t *testing.T) {
	l := newLab(t).withRepository()
	for _, name := range []string{".mcp.json", "Makefile", "x/y/Makefile", "x/y/key.pem", ".env", ".vscode/tasks.json"} {
		l.write(name, "original\n")
	}
	policy := l.policy(`filesystem {
		protect    = [".mcp.json", ".vscode", ".claude/settings.json", "**/Makefile"]
		repository = true
	}`)
	l.work += "/x"
	l.run(`cd ..; exec 2>/dev/null; mkdir .claude z; for f in .mcp.json .vscode/tasks.json .vscode/new .claude/settings.json Makefile x/y/Makefile z/Makefile .envrc plain; do
			echo changed > $f && echo $f; done; cat x/y/key.pem .env; echo kept > ~/.note`, policy, "--hide=**/*.pem", "--hide=.env", "--home=~/agent").
		warns("z/Makefile\n.envrc\nplain\n", "the host may run unasked", `project/.envrc", "`, `project/z/Makefile"`)
	l.run("cat ~/.note ../.mcp.json y/Makefile y/key.pem", "--home=~/agent", "--repository").prints("kept\noriginal\noriginal\noriginal\n")
	l.run("echo lifted > ../.mcp.json", policy, "--write=../.mcp.json").exits(0)
	l.run("true", "--hide=[").exits(125, "check its brackets")
}

func TestFileThatIsGrantedAloneCanBeSavedByRename(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.write("../.config.json", "a longer original\n")
		l.write(".env", "hidden\n")
		grant := "--write=" + l.home + "/.config.json"
		l.run("echo x > ~/.t; mv ~/.t ~/.config.json; ! test -e ~/.t && sed -i s/x/y/ ~/.config.json && cat ~/.config.json", grant).prints("y\n")
		l.run(`python3 -c 'import os
for source in ".env", "/proc/1/environ", "/etc/passwd":
    try: os.rename(source, os.path.expanduser("~/.config.json"))
    except OSError: print("refused")'`, grant, "--hide=.env").prints("refused\nrefused\nrefused\n")
		equal(t, "the host's file", l.read("../.config.json"), "y\n")
	})
}

func TestGrantsThatWouldDoNothingSaySo(t *testing.T) {
	l := newLab(t)
	l.listenUnix("db.sock")
	l.run("true", "--write=db.sock").exits(0, "does not let the command connect", `sockets = ["`+l.path("db.sock"))
	l.run("true", "--allow=localhost:5180").exits(0, "opens nothing", "--host-port 5180")

	l.write("../.cargo/bin/rustup", "#!/bin/sh\nexec ~/.rustup/cargo\n")
	l.write("../.rustup/cargo", "#!/bin/sh\necho cargo\n")
	check(t, os.Symlink("rustup", l.home+"/.cargo/bin/cargo"))
	l.env[0] = "PATH=" + l.home + "/.cargo/bin:/usr/bin"
	l.run("cargo", "--write="+l.home+"/.cargo").prints("cargo\n")
}

func TestAdviceForACachingProxyWorks(t *testing.T) {
	l := newLab(t)
	l.Resolver.Set("cache.test. A 203.0.113.1")
	l.site(packages, "203.0.113.1:3142")
	const script = `mkdir -p lists/partial; echo 'deb [trusted=yes] http://deb.example.com/ ./' > s.list
		apt-get update -o Acquire::http::Proxy=http://cache.test:3142 -o Dir::Etc::SourceList=$PWD/s.list -o Dir::Etc::SourceParts=- -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD --error-on=any`
	p := l.run(script, "--allow=cache.test:3142").exits(100, "from http", "--allow 203.0.113.1:3142", "that is a proxy")
	flags, _ := follow(p.stderr.String())
	l.run(script, append(flags, "--allow=cache.test:3142")...).exits(0)
}

func TestSummaryTeaches(t *testing.T) {
	l := newLab(t)
	l.web("203.0.113.1:80")
	l.run("curl -s a.test; wget -qO- 203.0.113.1; curl -sx $POSTERN_PROXY b.test; true").exits(0, "a.test: no rule allows it (no_rule), from curl", "from wget")
	l.audited("program=curl name=a.test", "program=wget address=203.0.113.1", "program=curl name=b.test")
	l.run("curl -s a.test; true", "--fail-on-refusal").exits(121)
	l.run("curl -s a.test", "--fail-on-refusal").exits(6)
	l.run("curl -s a.test; true", "--fail-on-refusal", l.policy(`deny "noise" {
		domains = ["a.test"]
		quiet   = true
	}`)).prints("")
	l.audited("rule=noise")

	l.env = append(l.env, "DEPLOY_STAGE=blue", "UNRELATED_TOKEN=x")
	l.write("../.deployrc", "settings\n")
	l.write("../data/input", "input\n")
	l.env[0] += ":" + filepath.Dir(l.write("tools/deploy", "#!/bin/sh\ncat ~/.deployrc ../data/input && echo ${DEPLOY_STAGE?}\n"))
	p := l.bare("postern run -- deploy").exits(1, "--read "+l.home+"/.deployrc", "$DEPLOY_STAGE: --env DEPLOY_STAGE")
	equal(t, "an unrelated variable is named", strings.Contains(p.stderr.String(), "UNRELATED"), false)
	l.bare("postern run --learn ~/learned.hcl -- tools/deploy").exits(1, "--read "+l.home+"/data/input")
	l.bare("postern run --policy ~/learned.hcl -- tools/deploy").prints("settings\ninput\nblue\n")
	l.bare("postern --version").exits(0, "postern ", " go1.")
}

func TestPublishAtAnotherPort(t *testing.T) {
	l := newLab(t)
	l.write("page", "inside\n")
	p := l.start(l.wrap([]string{"--publish=8080:3000"}, "python3", "-um", "http.server", "-b", "127.0.0.1", "3000"))
	p.await("Serving")
	l.bare("curl -sS localhost:8080/page; curl -s localhost:3000; echo $?").prints("inside\n7\n")
}

func TestSSHAgentIsLent(t *testing.T) {
	l := newLab(t)
	l.run("true", "--ssh-agent").exits(125, "start an agent")
	l.bare(`ssh-keygen -q -t ed25519 -N '' -C lent -f ~/key; ssh-agent -a ~/agent bash -c 'ssh-add -q ~/key
		postern run -- ssh-add -l; postern run --ssh-agent -- bash -c "ssh-add -l && ! test -e ~/key"'`).
		exits(0, "Could not open a connection", "lent (ED25519)", "can sign in as you")
}

func TestPartsOfAPolicyUnderRun(t *testing.T) {
	l := newLab(t)
	got := new(output)
	l.serveEveryName(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(got, r.Host, r.URL.RawQuery, r.Header.Get("X-Goog-Api-Key"))
	}, "generativelanguage.googleapis.com", "a.test")
	l.write("project.hcl", `allow "project" { domains = ["a.test"] }`)
	policy := l.policy(fmt.Sprintf(`include = [%q, "preset:gemini-cli"]`, l.path("project.hcl")) + `
		environment { set = { NO_BROWSER = "mine" } }
		file "/etc/tool.conf" { content = "given\n" }`)
	const call = `curl -sS -H "x-goog-api-key: $GEMINI_API_KEY" "https://generativelanguage.googleapis.com/?key=$GEMINI_API_KEY&other=$GEMINI_API_KEY" https://a.test/`
	l.run(call+`; echo $NO_BROWSER; cat /etc/tool.conf; ! echo >> project.hcl`, policy).exits(0, "mine\ngiven\n")
	l.env = append(l.env, "GEMINI_API_KEY="+apiToken)
	l.run(call, policy).prints("")
	const placeholder = "postern-gemini-cli-key-placeholder"
	equal(t, "requests", got.String(), "generativelanguage.googleapis.com key=&other= \na.test  \n"+
		"generativelanguage.googleapis.com key="+url.QueryEscape(apiToken)+"&other="+placeholder+" "+apiToken+"\na.test  "+placeholder+"\n")

	l.write("project.hcl", `filesystem { read = ["~"] }`)
	l.run("true", policy).exits(125, "project.hcl:1:1", "only rules and tests", "--policy "+l.path("project.hcl"))
	l.run("true", policy, "--policy=project.hcl").exits(0)
}

func TestInitLearnsMirrorsAndCopiesNoCredential(t *testing.T) {
	l := newLab(t)
	got := new(output)
	l.serveEveryName(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		fmt.Fprintln(got, r.Method, r.Host, password+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		packages(w, r)
	})
	l.Resolver.Set("pip.example.com. A 203.0.113.1", "npm.example.com. A 203.0.113.1", "go.example.com. A 203.0.113.1", "inside.example.com. A 10.10.0.5")
	l.write("../.config/pip/pip.conf", "[global]\nindex-url = https://me:pip-password@pip.example.com/simple\n")
	l.write("../.npmrc", "registry=https://npm.example.com/\n//npm.example.com/:_authToken=npm-password\n@acme:registry=https://inside.example.com:4873/\n")
	l.env = append(l.env, "GOPROXY=https://go.example.com", "GOSUMDB=off", "GOFLAGS=-modcacherw")
	l.write(".npmrc", "registry=https://project.example.com/\n")
	l.env[0] = "PATH=" + filepath.Dir(l.write("bin/npm", "#!/bin/sh\ntouch ~/ran\n")) + ":" + strings.TrimPrefix(l.env[0], "PATH=")
	text := l.bare("postern policy init | tee ~/first.hcl && postern policy check ~/first.hcl && rm -r bin .npmrc").exits(0, "$PIP_PIP_EXAMPLE_COM_TOKEN").stdout.String()
	contains(t, text, `resolves_to = ["10.10.0.5"]`)
	equal(t, "a credential or the project's setting is in the policy", strings.Contains(text, "-password") || strings.Contains(text, "project.example"), false)
	_, err := os.Stat(l.home + "/ran")
	equal(t, "the project's program was left alone", errors.Is(err, os.ErrNotExist), true)

	l.env = append(l.env, "PIP_PIP_EXAMPLE_COM_TOKEN=pip-password", "NPM_NPM_EXAMPLE_COM_TOKEN=npm-password")
	l.run(`set -e; exec >/dev/null; /usr/bin/pip3 download -q wheel; echo '{"name": "mine", "version": "1.0.0"}' > package.json; npm install module
		go mod download example.com/m@v1.0.0; ! npm publish 2>/dev/null`, "--policy="+l.home+"/first.hcl").exits(0, "PUT npm.example.com:443/mine", "request_not_allowed")
	contains(t, got.String(), "GET pip.example.com pip-password", "GET npm.example.com npm-password", "GET go.example.com")
	equal(t, "something was published", strings.Contains(got.String(), "PUT"), false)
	l.run("ls ~/.npm ~/go", "--policy="+l.home+"/first.hcl").exits(0, "_cacache", "pkg")
}
