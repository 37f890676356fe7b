package rules

import (
	"cmp"
	"path"
	"strings"

	"postern/rules/internal/syntax"
)

func (d *decoder) filesystem(b block) {
	s := &d.policy.sandbox
	paths := func(into *[]string) func(syntax.Value) {
		return func(v syntax.Value) { *into = syntax.Each(d.Reader, v, parsePath) }
	}
	d.attributes(b, attributes{
		"home":       func(v syntax.Value) { s.Home, _ = syntax.One(d.Reader, v, parsePath) },
		"read":       paths(&s.Read),
		"write":      paths(&s.Write),
		"hide":       func(v syntax.Value) { s.Hide = syntax.Each(d.Reader, v, parseGlob) },
		"sockets":    paths(&s.Sockets),
		"protect":    func(v syntax.Value) { s.Protect = syntax.Each(d.Reader, v, parseGlob) },
		"repository": func(v syntax.Value) { s.Repository = d.Bool(v) },
	})
}

func parsePath(text string) (string, error) {
	switch {
	case text == "" || strings.ContainsRune(text, 0):
		return "", syntax.Wrong(text, "is not a path", `write one such as "~/.cache/agent" or "data"`)
	case strings.HasPrefix(text, "~") && text != "~" && !strings.HasPrefix(text, "~/"):
		return "", syntax.Wrong(text, "names another user's home", "write the full path")
	case strings.HasPrefix(text, "$"):
		return "", syntax.Wrong(text, "begins with a variable, which a policy does not expand", `write "~/..." or the full path`)
	}
	return text, nil
}

func parseGlob(text string) (string, error) {

	if _, err := path.Match(text, ""); err != nil {
		return "", syntax.Wrong(text, "is not a pattern", "close its bracket, or put a backslash before it")
	}
	return parsePath(text)
}

func (d *decoder) environment(b block) {
	d.attributes(b, attributes{
		"pass": func(v syntax.Value) { d.policy.sandbox.Pass = syntax.Each(d.Reader, v, parseVariable) },
		"set":  d.variables,
	})
}

func (d *decoder) variables(v syntax.Value) {
	d.Expect(v, syntax.Map)
	d.policy.sandbox.Set = map[string]string{}
	for i, key := range v.Keys {
		name, ok := syntax.One(d.Reader, key, matching(`[A-Za-z_]\w*`, "is not the name of a variable", "write one such as CI"))
		switch value := v.Items[i]; {
		case !ok || !d.unique("value for $"+name, key.Range, "keep one"):
		case name == "HOME" || name == "PWD" || name == "POSTERN_PROXY":
			d.Report(key.Range, "postern sets $"+name+" itself", "remove it")
		case strings.ContainsRune(value.Exact, 0):
			d.Report(value.Range, "a variable cannot hold a NUL", "remove it")
		case value.Kind == syntax.Number, value.Kind == syntax.Bool, d.Expect(value, syntax.String):
			d.policy.sandbox.Set[name] = cmp.Or(value.Exact, value.Text)
		}
	}
}

func (d *decoder) file(b block) {
	s, name := &d.policy.sandbox, path.Clean(b.label)
	switch {
	case b.label == "":
		return
	case !path.IsAbs(name) || name == "/":
		d.Report(b.LabelRanges[0], "this is not the full path of a file", `write one such as "/etc/tool.conf"`)
	case s.Files == nil:
		s.Files = map[string]string{}
	}
	d.unique("file "+name, b.DefRange(), "keep one")
	d.require(b, "content", "file", `add content = "..."`)
	d.attributes(b, attributes{"content": func(v syntax.Value) {
		if d.Expect(v, syntax.String) && s.Files != nil {
			s.Files[name] = v.Exact
		}
	}})
}

func parseVariable(text string) (string, error) {
	odd := func(r rune) bool { return outsideLabel(r) && r != '*' && r != '.' }
	if text == "" || strings.ContainsFunc(strings.ToLower(text), odd) {
		return "", syntax.Wrong(text, "is not the name of a variable", `write a name such as "CI" or "MY_APP_*"; --env NAME=VALUE sets a value`)
	}
	return text, nil
}
