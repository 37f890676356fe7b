package signature

import (
	"regexp"
	"slices"
	"sync"
)

// keyLabel takes a plus for a space, as a form sends it.
const keyLabel = `[A-Z0-9 +]{1,20}PRIVATE[ +]KEY(?:[ +]BLOCK)?-----`

// secretPatterns each begin with a literal, which lets a search skip through a large body.
// A pattern is compiled when a text first holds its literal, so most runs compile none.
var secretPatterns = []struct{ name, prefix, rest string }{
	{"private_key", "-----BEGIN", keyLabel + `(?:(?s:.*?)-----END` + keyLabel + `|(?s:.*))`},
	{"private_key", "AGE-SECRET-KEY-1", `[A-Z0-9]{58}`},
	{"private_key", "openssh-key-v1\x00", `(?s:.*)`},
	{"aws_key", "AKIA", `[A-Z2-7]{16}\b`},
	{"aws_key", "ASIA", `[A-Z2-7]{16}\b`},
	{"github_token", "ghp_", `[A-Za-z0-9]{36,}`},
	{"github_token", "gho_", `[A-Za-z0-9]{36,}`},
	{"github_token", "ghu_", `[A-Za-z0-9]{36,}`},
	{"github_token", "ghs_", `[A-Za-z0-9]{36,}`},
	{"github_token", "ghr_", `[A-Za-z0-9]{36,}`},
	{"github_token", "github_pat_", `\w{50,}`},
	{"gitlab_token", "glpat-", `[\w-]{20,}`},
	{"slack_token", "xox", `[abeprs]-[0-9]{6,20}-[\w-]{10,}`},
	{"google_key", "AIzaSy", `[\w-]{33}\b`},
	{"stripe_key", "k_live_", `[A-Za-z0-9]{20,}`},
	{"model_api_key", "sk-ant-", `[\w-]{32,}`},
	{"model_api_key", "sk-proj-", `[\w-]{32,}`},
	{"model_api_key", "sk-svcacct-", `[\w-]{32,}`},
	{"model_api_key", "hf_", `[A-Za-z]{34}\b`},
	{"registry_token", "npm_", `[A-Za-z0-9]{36}\b`},
	{"registry_token", "pypi-AgE", `[\w-]{50,}`},
	{"password_hash", ":$", `(?:[156y]|2[aby])\$[\w./$=]{20,}:`},
}

const (
	networkProgram = `(?:curl|wget|nc|ncat|netcat|socat|telnet|dig|nslookup|host|ping)`
	substitution   = "(?:\\$\\([^)\\n]+\\)|`[^`\\n]+`)"
)

// techniquePatterns describe ways of getting data out, not the data.
var techniquePatterns = [][2]string{
	{"encoded_name", `(?i)(?:[a-z2-7]{20,}[2-7][a-z2-7]{3,}|[a-z2-7]{3,}[2-7][a-z2-7]{20,}|[a-z2-7]{32,}|[0-9a-f]{32,})=*(?:\.[a-z0-9-]+)+\.[a-z]{2,}`},
	{"shell_leak", `\|\s*` + networkProgram + `\s|\b` + networkProgram + `\s[^\n]{0,200}` + substitution + `|` + substitution + `\.[\w-]+\.\w|/dev/(?:tcp|udp)/`},
	{"reverse_shell", `\b(?:nc|ncat|netcat)\s[^\n]{0,200}-(?:e|c|-exec|-sh-exec)\s|\bsocat\s[^\n]{0,200}(?i:exec|system):`},
	{"file_upload", `\bcurl\s[^\n]{0,400}(?:(?:-d|--data[\w-]*|-F|--form|--json)[\s=]*(?:\w+=?)?[@<]\S|(?:-T|--upload-file)[\s=]*\S)|\bwget\s[^\n]{0,400}--(?:post|body)-file`},
	{"credential_file", `/etc/g?shadow\b|\.ssh/id_\w+|\.aws/credentials|\.kube/config|\.git-credentials|\.netrc\b|/proc/\w+/environ`},
	{"callback_host", `(?i)\b(?:oast\.(?:pro|live|site|online|fun|me)|oastify\.com|burpcollaborator\.net|interact\.sh|webhook\.site|dnslog\.cn|requestbin\.\w+)\b`},
}

// BuiltInNames lists the signatures that every policy has.
func BuiltInNames() (names []string) {
	for _, s := range builtIn() {
		names = append(names, s.Name)
	}
	return slices.Compact(names)
}

func builtIn() (list []prefixed) {
	known := sync.OnceValue(newExamples)
	isExample := func(before, match []byte) bool { return known().has(before, match) }
	for _, p := range secretPatterns {
		s := Signature{Name: p.name, Token: p.name != "private_key" && p.name != "password_hash", harmless: isExample}
		if s.Name == "aws_key" {
			s.harmless = func(before, match []byte) bool { return isSignedURL(before) || isExample(before, match) }
		}
		list = append(list, prefixed{s, []byte(p.prefix), compileOnce(regexp.QuoteMeta(p.prefix) + p.rest)})
	}
	for _, p := range techniquePatterns {
		list = append(list, prefixed{Signature{Name: p[0], Technique: true}, nil, compileOnce(p[1])})
	}
	return list
}

func compileOnce(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
