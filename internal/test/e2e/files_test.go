package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"postern/internal/sandbox/confine"
)

// forBoth runs a test as an ordinary user and as root.
func forBoth(t *testing.T, test func(*testing.T, *lab)) {
	t.Parallel()
	for _, name := range []string{"user", "root"} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.asRoot = name == "root"
			test(t, l)
		})
	}
}

// attempts is a script that prints each of the commands that succeeds.
func attempts(commands ...string) (script string) {
	for _, command := range commands {
		script += fmt.Sprintf("(%s) >/dev/null 2>&1 && echo %q\n", command, strings.ReplaceAll(command, "$", ""))
	}
	return script + "true\n"
}

func TestCommandSeesOnlyWhatIsGranted(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		for _, name := range []string{"../.ssh/id", "../.gitconfig", "../docs/a", "../out/a", ".env", "keys/a.pem", "keys/a.pub", "vendor/a"} {
			l.write(name, "real\n")
		}
		policy := l.policy(`filesystem {
			  read  = ["~/.gitconfig"]
			  write = ["~/.cache/agent"]
			  hide  = [".env", "keys/*.pem", "absent"]
			}`)
		flags := []string{policy, "--read=../docs", "--write=../out", "--read=vendor"}
		l.run(`cat ~/.gitconfig ../docs/a keys/a.pub .env keys/a.pem; mkdir d; echo new | tee d/a ../out/a ~/.cache/agent/a ~/private /tmp/private; ln d/a b`, flags...).
			warns("real\nreal\nreal\nnew\n", `now gone: "`+l.home+`/private":`)
		equal(t, "written files", l.read("b")+l.read("../out/a")+l.read("../.cache/agent/a")+l.read("../private"), "new\nnew\nnew\n")
		l.run(attempts("cat ~/.ssh/id", "cat ~/private", "cat /tmp/private", "ls "+l.base+"/policy.hcl", "cat "+l.base+"/audit.jsonl", "ls /root/.bashrc",
			"echo >> ~/.gitconfig", "touch ../docs/b", "touch vendor/b", "mv vendor v", "rm .env", "mv keys k", "echo x > .env", "touch /usr/x", "touch /etc/x", "touch /x",
			"echo >> /etc/hosts", "umount .env", "unshare -Urm umount .env", "cat /proc/1/environ", "ls /proc/1/root/", "ls /proc/1/fd/3/"), flags...).prints("")
	})
}

func TestRootGainsNothingFromBeingRoot(t *testing.T) {
	l := newLab(t)
	l.asRoot = true
	// These only ask whether writing would be allowed.
	l.run(attempts("test -w /proc/sys/kernel/core_pattern", "test -w /proc/sysrq-trigger", "test -w /sys/kernel", "grep the-hash /etc/shadow",
		"chmod 666 /dev/null", "mknod n c 1 3", "ip link set eth0 down", "/usr/sbin/iptables -S", "mount -t tmpfs x /tmp",
		"unshare -mpf --mount-proc true", "unshare -Umpf --keep-caps --mount-proc true") + "probe trace-init; ls /dev | xargs").
		prints("trace-init operation not permitted\nfd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n")
}

func TestCommandCannotChangeWhatTheHostWillTrust(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.write("../.gitconfig", "[safe]\ndirectory = *\n")
		l.bare("git init -q . && git config user.name t && git config user.email t@example.com && rm -r .git/hooks").exits(0)
		l.write("conf/deep/a.hcl", "# a\n")
		l.write("conf/set/b.hcl", "# b\n")
		check(t, os.Symlink("conf/deep", l.path("link")))
		config := l.read(".git/config")
		tries := attempts("echo >> link/a.hcl", "rm link/a.hcl", "rm link", "mv conf c", "mv conf/deep conf/d", "ln conf/deep/a.hcl hard", "touch conf/set/c.hcl",
			"touch .git/hooks/pre-commit", "git config core.pager x", "mv .git g", "grep . log.jsonl", "echo >> log.jsonl", "rm log.jsonl")
		l.run(tries+"touch conf/deep/other && git add conf && git commit -qm works && git log --format=%s", "--policy=link/a.hcl", "--policy=conf/set", "--audit=log.jsonl", "--read=../.gitconfig").
			prints("works\n")
		equal(t, "git's config", l.read(".git/config"), config)
		l.bare("git worktree add -q ../other && postern run -- git worktree prune 2>/dev/null; git -C ../other log --format=%s").prints("works\n")
		l.run("echo /elsewhere > .git/commondir").exits(1, "Read-only")
		equal(t, "commondir", l.read(".git/commondir"), "")
		l.run("git config core.pager x", "--write=.git", "--read=../.gitconfig").prints("")
	})
}

func TestLinksLeftByAnEarlierRunExposeNothing(t *testing.T) {
	l := newLab(t)
	l.write("../.ssh/id", "secret\n")
	l.run("mkdir -p .git/objects; for name in tools data .git/hooks; do ln -s ~/.ssh $name; done").prints("")
	l.env[0] = "PATH=" + l.path("tools") + ":/usr/bin:/bin"
	l.run(attempts("cat tools/id", "cat .git/hooks/id", "cat ~/.ssh/id")).prints("")
	l.run("cat data/id", "--read=data").exits(125, "is a link")
	l.run("cat data/id", "--write=data").exits(125, "is a link")
	l.run("cat data/id", "--read=../.ssh").prints("secret\n")

	lasting := l.policy(`filesystem { home = "~/.local/share/agent" }`)
	l.run("ln -s "+l.work+" ~/.cache; echo kept > ~/note", lasting).prints("")
	l.run("cat ~/note", lasting).prints("kept\n")
	l.write("../.cache/tool/a", "")
	l.run("true", lasting, "--read=../.cache/tool").exits(125, ".cache/tool")
}

func TestHomeIsNotSharedBecauseItIsTheWorkingDirectory(t *testing.T) {
	l := newLab(t)
	l.write("../.ssh/id", "secret\n")
	l.bare("cd; postern run -- ls -A").exits(0, "add --read . or --write .")
	l.bare("cd; postern run -- cat .ssh/id").exits(1)
	l.bare("cd; postern run --write . -- sh -c 'cat .ssh/id; ls -A .local/state/postern'").prints("secret\n")
	l.bare("cd /; postern run -- pwd; cd /etc; postern run -- sh -c 'pwd; ! touch x 2>/dev/null'").prints("/\n/etc\n")
}

func TestToolchainsOnPathWork(t *testing.T) {
	l := newLab(t)
	l.write("../.sdk/bin/one", "#!/bin/sh\ncat $(dirname $0)/../lib/data\n")
	l.write("../.sdk/lib/data", "one\n")
	l.write("../.sdk/credentials", "secret\n")
	l.write("../.local/share/venvs/two/bin/two", "#!/bin/sh\ncat ~/.local/share/venvs/two/pyvenv.cfg\n")
	l.write("../.local/share/venvs/two/pyvenv.cfg", "two\n")
	l.write("../.local/share/keyrings/login", "secret\n")
	l.write("../.local/bin/.keep", "")
	l.write("../.cargo/bin/three", "#!/bin/sh\nmkdir ~/.cargo/registry && echo three\n")
	l.write("../.cargo/credentials.toml", "secret\n")
	l.write("../elsewhere/bin/four", "#!/bin/sh\nls ~/elsewhere\n")
	l.write("../elsewhere/lib/private", "")
	check(t, os.Symlink("../share/venvs/two/bin/two", l.home+"/.local/bin/two"))
	check(t, os.Symlink("../share/keyrings/login", l.home+"/.local/bin/login"))
	l.env[0] = fmt.Sprintf("PATH=%s/.sdk/bin:%[1]s/.local/bin:%[1]s/.cargo/bin:%[1]s:/run/bin:/usr/bin:/bin", l.home)
	l.run("one; two; three; grep -Rs secret ~;" + attempts("touch ~/.sdk/bin/x")).prints("one\ntwo\nthree\n")
	l.start(l.wrap(nil, "../elsewhere/bin/four")).wait().prints("bin\n")
	l.bare("python3 -m venv --without-pip ~/venv && postern run -- ~/venv/bin/python -c 'import sys; print(sys.prefix)'").prints(l.home + "/venv\n")
	l.bare(`ln -s project ../link; cd ../link; postern run -- ls "$PWD/.keep"`).prints(l.home + "/link/.keep\n")
}

func TestEnvironment(t *testing.T) {
	l := newLab(t)
	l.env = append(l.env, "TOKEN=secret", "SSH_AUTH_SOCK=/x", "https_proxy=http://x", "CI=1", "MY_APP_A=2", "LC_ALL=C", "ASKED=\xff")
	p := l.start(l.wrap([]string{l.policy(`environment { pass = ["CI", "MY_APP_*"] }`), "--env=ASKED", "--env=SET=a=b,c", "--env=PATH=/usr/bin:/bin"}, "env")).wait()
	p.prints(fmt.Sprintf("ASKED=\xff\nCI=1\nHOME=%s\nLC_ALL=C\nMY_APP_A=2\nPATH=/usr/bin:/bin\nPOSTERN_PROXY=http://%s\nPWD=%s\nSET=a=b,c\nTERM=xterm\nUSER=tester\n", l.home, gateProxy, l.work))
}

// listenUnix returns a function that counts the connections so far.
func (l *lab) listenUnix(name string) func() int {
	path := name
	if name[0] != '@' {
		path = l.path(name)
		check(l.t, os.MkdirAll(filepath.Dir(path), 0o755))
	}
	var listener *net.UnixListener
	check(l.t, l.Host.Do(func() (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	}))
	l.t.Cleanup(func() { _ = listener.Close() })
	l.disown()
	raw, err := listener.SyscallConn()
	check(l.t, err)
	return func() (n int) {
		check(l.t, raw.Control(func(fd uintptr) {
			for conn, _, err := unix.Accept(int(fd)); err == nil; conn, _, err = unix.Accept(int(fd)) {
				n++
				_ = unix.Close(conn)
			}
		}))
		return n
	}
}

// withoutLandlock makes the kernel look like one that lacks it.
func withoutLandlock() error {
	return confine.Filter([]bpf.Instruction{
		bpf.LoadAbsolute{Size: 4}, bpf.JumpIf{Val: unix.SYS_LANDLOCK_CREATE_RULESET, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	})
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	for name, before := range map[string]func() error{"as the kernel allows": nil, "by masking": withoutLandlock} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.before = before
			refused := []string{"deep/dev.sock", "../shared/s", "../agent.sock", "@abstract"}
			var counts []func() int
			script := ""
			for _, name := range refused {
				counts, script = append(counts, l.listenUnix(name)), script+"probe connect "+name+";"
			}
			granted := l.listenUnix("../run/granted.sock")
			l.bare(script).prints(strings.Repeat("connect <nil>\n", len(refused)))
			l.run(script+"probe connect ~/run/granted.sock; probe listen-and-connect own.sock", "--read=../shared", l.policy(`filesystem { sockets = ["~/run/granted.sock"] }`)).
				exits(0, "\nconnect <nil>\nlisten-and-connect <nil>\n")
			for i, count := range counts {
				equal(t, "connections to "+refused[i], count(), 1)
			}
			equal(t, "connections to the granted socket", granted(), 1)
		})
	}
}

func TestSideDoorsAreShut(t *testing.T) {
	forBoth(t, func(_ *testing.T, l *lab) {
		l.write("../secret", "secret\n")
		l.run("probe vsock; probe io_uring; probe keyring; probe trace-init; grep -c : /proc/net/dev; echo /proc/[0-9]* | wc -w | grep -c '^[2-6]$'").
			prints("vsock address family not supported by protocol\nio_uring function not implemented\nkeyring function not implemented\ntrace-init operation not permitted\n2\n1\n")
		l.bare("exec 3<../secret 7<.. 9<../secret; postern run -- sh -c 'ls /proc/$$/fd; cat /dev/fd/9' 2>/dev/null | xargs").prints("0 1 2\n")
		l.run("cat /sys/class/net/eth0/operstate").prints("up\n")
		l.bare("postern run -- cat /dev/stdin/secret < ..").exits(125, "is a folder")
		l.bare("postern run -- true < /dev/udp/10.10.11.5/9").exits(125, "is a socket")
	})
}
