package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// warns checks for success and exactly this output, and that postern said each of the texts.
func (p *process) warns(want string, texts ...string) {
	p.lab.t.Helper()
	equal(p.lab.t, "output", p.exits(0, texts...).stdout.String(), want)
}

// withRepository gives the working directory a remote, a submodule, and a worktree inside it and beside it.
func (l *lab) withRepository() *lab {
	l.write("../.gitconfig", "[safe]\ndirectory = *\n[user]\nname = Tess Ter\nemail = t@example.com\n[protocol \"file\"]\nallow = always\n[core]\nfsync = none\n")
	l.bare(`set -e; git init -qb main ../lib; git -C ../lib commit -qm one --allow-empty; git init -qb main --bare ../remote
		git init -qb main; echo a > a; git add a; git commit -qm a; git remote add origin ~/remote
		git submodule -q add ~/lib deps/lib; git commit -qm lib; git push -qu origin main
		git worktree add -q inner; git worktree add -q ../outer; git config extensions.worktreeConfig true`).exits(0)
	return l
}

// ownRepository makes one whose config has git status leave ~/ran behind.
const ownRepository = `git init -q own; git -C own config core.fsmonitor 'touch ~/ran; false'; cp -r .git/objects .git/refs own/.git; `

func (l *lab) hostGitRanIt() bool {
	l.bare("for tree in . deps/lib inner ../outer; do git -C $tree status; done")
	return os.Remove(l.home+"/ran") == nil
}

func TestOrdinaryGitWorks(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.withRepository()
		p := l.run(`set -e; exec >/dev/null; change() { echo $1 >> $1; git add $1; git commit -qm $1; }
			change b; git commit --amend -qm c; git tag -am v1 v1; git notes add -m note
			git checkout -qb t HEAD~; change c; git rebase main; GIT_SEQUENCE_EDITOR=true git rebase -i HEAD~2; git rebase --apply -f main
			git checkout -q main; git merge --no-ff -m m t; git branch -m t u; git branch -c u w; git branch -d u w; git revert --no-edit HEAD^2
			echo x >> a; git stash; git stash pop; yes | git add -p; git commit -qm p
			git format-patch -1 --stdout > /tmp/p; git reset --hard HEAD~; git am /tmp/p
			git bisect start HEAD HEAD~3; git bisect run true; git bisect reset
			git push; git fetch --depth 1; git fetch --unshallow; git pull; git gc; git pack-refs --all; git repack -adb; git maintenance run
			(cd deps/lib; change l; git gc); git submodule update --init; git submodule sync; git checkout -f --recurse-submodules main
			git worktree add new; (cd new; change n; git rebase main); git worktree move new newer; git worktree remove newer; git worktree add kept
			(cd inner; change i); git update-index --split-index --index-version 4; git status`, "--read=../.gitconfig", "--write=../remote").exits(0)
		for _, word := range []string{"error", "warning", "postern"} {
			if strings.Contains(p.stderr.String(), word) {
				t.Fatalf("%q from %s", word, p)
			}
		}
		l.bare("git fsck --no-dangling && git branch --format='%(refname:short)' | xargs && git -C ../remote log -1 --format=%s && git -C ../outer status -s").
			prints("inner kept main new outer\np\n")
	})
}

func TestUpstreamsAndSubmodulesAreRecordedAndNothingElse(t *testing.T) {
	l := newLab(t).withRepository()
	flags := []string{"--read=../.gitconfig", "--write=../remote", "--read=../lib"}
	l.run("git checkout -qb 'fix#1' && git push -qu origin HEAD && git checkout -qb copy --track origin/main && git branch -m copy moved", flags...).prints("")
	l.bare("git rev-parse --abbrev-ref 'fix#1@{u}' moved@{u}").prints("origin/fix#1\norigin/main\n")
	config := l.read(".git/config")
	l.run(attempts("git config branch.main.remote ext::x", "git config branch.main.mergeOptions -sx", "git config submodule.deps/lib.update '!x'",
		"git config submodule.deps/lib.url ext::x", "git remote add other /tmp", "git config include.path ../a", "git config --unset core.bare"), flags...).prints("")
	// The descriptor of the vetted draft is still open after the rename.
	l.run("exec 3> .git/config.lock; cat .git/config >&3; perl -e 'rename q(.git/config.lock), q(.git/config) or die' && echo '[core]pager=x' >&3").prints("")
	equal(t, "git's config", l.read(".git/config"), config)
	l.run("git submodule -q add ~/lib two", flags...).warns("", `two" is a new repository`, `modules/two" is a new submodule`)
	l.bare("git -C two log --format=%s").prints("one\n")
}

func TestCommandCannotMakeTheHostsGitRunAProgram(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"commondir":            "echo ../own/.git > .git/commondir",
		"config.worktree":      "cp own/.git/config .git/config.worktree",
		"a renamed ref":        "cp own/.git/config .git/refs/x; mv .git/refs/x .git/config.worktree",
		"a link":               "cp own/.git/config .git/refs/x; ln .git/refs/x .git/config.worktree || ln -s refs/x .git/config.worktree",
		"a submodule's .git":   "echo gitdir: ../../own/.git > deps/lib/.git",
		"a submodule's folder": "mv deps d && mkdir deps && mv own deps/lib",
		"a submodule's config": "git -C deps/lib config core.fsmonitor 'touch ~/ran; false'",
		"a worktree's .git":    "echo gitdir: ../own/.git > inner/.git",
		"a worktree's record":  "echo $PWD/own/.git > .git/worktrees/outer/commondir",
		"a spoilt HEAD":        "cp -r own/.git/* .; git config -f config core.worktree .; echo x > .git/HEAD.lock; mv .git/HEAD.lock .git/HEAD",
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t).withRepository()
			p := l.start(l.wrap(nil, "bash", "-c", "("+ownRepository+script+"); echo tried; sleep 80"))
			p.await("tried")
			equal(t, "it ran during the run", l.hostGitRanIt(), false)
			check(t, p.Process.Kill())
			p.wait()
			equal(t, "it ran after postern was killed", l.hostGitRanIt(), false)
			l.bare(ownRepository + script)
			equal(t, "it ran without postern", l.hostGitRanIt(), true)
		})
	}
}

func TestWhatGitsConfigNamesInTheTreeIsProtected(t *testing.T) {
	l := newLab(t).withRepository()
	l.write("hooks/pre-commit", "#!/bin/sh\n")
	l.bare("git config core.hooksPath hooks; git config include.path ../conf/local").exits(0)
	l.run(attempts("echo >> hooks/pre-commit", "touch hooks/post-commit", "mv hooks h", "mkdir d; touch d/local; ln -s d conf", "mv d conf", "mkdir -p conf; touch conf/local",
		"echo / > .git/objects/info/alternates", "touch .git/worktrees/outer/index", "rm .git/worktrees/outer/logs/HEAD", "touch .git/info/attributes")).prints("")
	l.run("echo >> hooks/pre-commit", "--write=hooks").prints("")
}

func TestSummaryNamesWhatGitWouldRunAndCannotBeRefused(t *testing.T) {
	l := newLab(t).withRepository()
	for script, want := range map[string]string{
		ownRepository + "git -C own commit -qm x --allow-empty; git add own":                                                              `/own" is a new repository that the index names`,
		"cd inner; git rebase -x false HEAD~; git rebase -x : HEAD~; echo exec x >> ../.git/worktrees/inner/rebase-merge/git-rebase-todo": `git-rebase-todo" names a program`,
		"git worktree add -q new; echo /tmp > .git/worktrees/new/commondir":                                                               `/new" is a new worktree that takes its config`,
	} {
		l.run(script, "--read=../.gitconfig").exits(0, want)
	}
}

func TestProtectionOutlastsASaveByRename(t *testing.T) {
	forBoth(t, func(t *testing.T, l *lab) {
		l.withRepository().write(".env", "secret\n")
		policy := `filesystem { hide = [".env"] }`
		l.write("policy.hcl", policy)
		script := "echo ready; until test -e saved; do cat .env; done\n" + attempts("grep . .env", "ln .env copy", "mv .env moved", "ln -s .env l; grep . l",
			"unshare -Urm grep . .env", "echo >> policy.hcl", "chmod 777 policy.hcl", "rm policy.hcl", "echo >> .git/config")
		p := l.start(l.wrap([]string{"--policy=policy.hcl"}, "bash", "-c", script))
		p.await("ready")
		l.bare("for i in {1..50}; do echo secret > ../t; mv ../t .env; done; sed -i s/x/x/ policy.hcl; git config a.b c; touch saved").exits(0)
		p.wait().warns("ready\n", `.env" was replaced during the run`, `policy.hcl" was replaced`)
		equal(t, "the policy", l.read("policy.hcl"), policy)
	})
}

func TestWritesBesideTheWorkingDirectoryAreNamed(t *testing.T) {
	l := newLab(t)
	l.work = l.home + "/src/app"
	l.write(".keep", "")
	const script = "mkdir ../new ~/.cache; echo a > ../notes; touch /tmp/x"
	named := fmt.Sprintf(`: "%s/src/new", "%[1]s/src/notes":`, l.home)
	l.run(script).warns("", "now gone"+named)
	l.run(script, l.policy(`filesystem { home = "~/.agent" }`)).warns("", "kept only in the private home", named)
	l.run("touch ../notes ../new/a", "--write=..").exits(1, "No such file")
	l.run(script, "--write=..").prints("")
}
