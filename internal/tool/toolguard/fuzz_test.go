package toolguard

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"postern/internal/lang/signature"
	"postern/rules"
)

// getopt reads words as GNU's getopt_long does, for a program in which -o, -p,
// --output and --script take a value. It gives each flag as "-o=value".
func getopt(words []string) (flags []string) {
	next := func() (value string) {
		if len(words) > 0 {
			value, words = words[0], words[1:]
		}
		return value
	}
	for len(words) > 0 {
		word := next()
		if body, long := strings.CutPrefix(word, "--"); long {
			name, value, joined := strings.Cut(body, "=")
			for _, known := range []string{"output", "script", "verbose"} {
				if name != "" && strings.HasPrefix(known, name) {
					if name = known; !joined && known != "verbose" {
						value = next()
					}
				}
			}
			if body == "" {
				break
			}
			flags = append(flags, "--"+name+"="+value)
		} else if cluster, short := strings.CutPrefix(word, "-"); short {
			for i, letter := range cluster {
				if letter != 'o' && letter != 'p' {
					flags = append(flags, "-"+string(letter)+"=")
					continue
				}
				value := cluster[i+1:]
				if value == "" {
					value = next()
				}
				flags = append(flags, "-"+string(letter)+"="+value)
				break
			}
		}
	}
	return flags
}

func FuzzNoDeniedFlagReachesGetopt(f *testing.F) {
	const list = "\nparam \"flags\" { type = \"list\" }\ndescription = \"t\"\ncommand = [\"true\", param.flags]\n}\n"
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(
		"tool \"denying\" {\n" + `deny_flags = ["-o", "--output", "--script=bad", "-p=23"]` + list +
			"tool \"allowing\" {\n" + `allow_flags = ["-v", "-p", "--verbose", "--script=good"]` + list)}})
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{"-v -p 80 --script good", "-vofile", "--out=x", "--scr bad", "-vp23", "-vp 23", "-- -o", "--script=good -v4"} {
		f.Add(seed)
	}
	signatures := signature.NewSet()
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Split(line, " ")
		arguments, _ := json.Marshal(map[string][]string{"flags": words})
		for name, forbids := range map[string]func(flag, value string) bool{
			"denying": func(flag, value string) bool {
				return flag == "-o" || flag == "--output" || flag == "--script" && value == "bad" || flag == "-p" && value == "23"
			},
			"allowing": func(flag, value string) bool {
				isLetter := strings.ContainsAny(strings.ToLower(flag), "abcdefghijklmnopqrstuvwxyz") // a joined digit passes as a value
				return isLetter && flag != "-v" && flag != "-p" && flag != "--verbose" && (flag != "--script" || value != "good")
			},
		} {
			g := Guard{Tool: policy.Tooling().Tool(name), Policy: policy.ForTool(name, nil), Signatures: signatures}
			call, refusal := g.Check(t.Context(), arguments)
			if refusal != nil {
				if line == "-v -p 80 --script good" {
					t.Errorf("%s refuses an innocent call: %+v", name, refusal)
				}
				continue
			}
			if utf8.ValidString(line) && !slices.Equal(call.Args[1:], words) {
				t.Errorf("%s runs %q", name, call.Args)
			}
			for _, read := range getopt(call.Args[1:]) {
				if flag, value, _ := strings.Cut(read, "="); forbids(flag, value) {
					t.Errorf("%s lets the program read %q", name, read)
				}
			}
		}
	})
}
