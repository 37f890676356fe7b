package lint

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"postern/internal/lang/outline"
	"postern/internal/lang/tooling"
)

func (l *linter) checkTools() {
	places := map[[2]string]outline.Place{}
	for _, s := range l.settings {
		if len(s.Block) == 2 && s.Block[0] == "tool" {
			places[[2]string{s.Block[1], s.Attribute}] = s.Place
		}
	}
	scripts := newScriptFinder()
	for _, tool := range l.policy.Tooling().Tools {
		at := func(attribute string) outline.Place { return places[[2]string{tool.Name, attribute}] }
		if tool.SeccompProfile != "" {
			if err := loadProfile(tool.SeccompProfile); err != nil {
				l.report(invalid, at("seccomp_profile"), at(""), fmt.Sprintf("no call of tool %q could run: %v", tool.Name, err), "correct the profile, or name another")
			}
		}
		if len(tool.DenyFlags) > 0 && tool.AllowFlags == nil {
			l.report(denyFlagsOnly, at("deny_flags"), at(""), fmt.Sprintf("tool %q admits every flag that deny_flags forgets", tool.Name),
				"list the flags that it needs in allow_flags")
		}
		program, script := scripts.find(tool.Command)
		if i := slices.IndexFunc(script, func(part tooling.Part) bool { return holdsCode(tool.Param(part.Param)) }); i >= 0 {
			l.report(shellParameter, at("command"), at(""), fmt.Sprintf("tool %q puts parameter %q into a script, where %s runs it as code", tool.Name, script[i].Param, program),
				`pass it as an argument after the script, as in ["sh", "-c", "ls -- \"$1\"", "sh", param.NAME], or limit it with enum`)
		}
	}
}

func holdsCode(p *tooling.Param) bool {
	return p != nil && p.Enum == nil && !slices.Contains([]tooling.Type{tooling.Integer, tooling.Number, tooling.Bool, tooling.Address}, p.Type)
}

// scriptFinder holds, for some interpreters, the flag that takes a script.
type scriptFinder []struct{ program, flag *regexp.Regexp }

func newScriptFinder() scriptFinder {
	return scriptFinder{
		{regexp.MustCompile(`^((ba|da|a|k|mk|z|c|tc|fi)?sh|python[\d.]*)$`), regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`)},
		{regexp.MustCompile(`^(perl|ruby|node)[\d.]*$`), regexp.MustCompile(`^(-[a-z]*[eE]|--eval)$`)},
	}
}

// find gives the word that an interpreter takes for its script. The interpreter may follow a wrapper such as env.
func (f scriptFinder) find(command []tooling.Text) (program string, script tooling.Text) {
	var flag *regexp.Regexp
	flagged := false
	for _, word := range command {
		var literal string
		if len(word) == 1 {
			literal = word[0].Literal
		}
		switch {
		case flagged && !strings.HasPrefix(literal, "-"):
			return program, word
		case flag != nil && flag.MatchString(literal):
			flagged = true
		}
		for _, interpreter := range f {
			if interpreter.program.MatchString(path.Base(literal)) {
				program, flag = path.Base(literal), interpreter.flag
			}
		}
	}
	return "", nil
}
