package audit

import (
	"strings"
	"testing"
)

func TestACommandKeepsItsShapeAndLosesItsData(t *testing.T) {
	mask := strings.NewReplacer("known", "[masked]").Replace
	for command, want := range map[string]string{
		"nmap|-p|80|10.10.11.5":                       "nmap -p 80 10.10.11.5",
		"git|clone|https://me:pw@a.test/r.git":        "git clone https://a.test/r.git",
		"curl|https://a.test/p?key=1#frag":            "curl https://a.test/p?...",
		"curl|https://me@a.test/p#frag":               "curl https://a.test/p",
		"curl|-sH|X-Key: 1|-dbody|--data=body|a.test": "curl -sH ... -d... --data=... a.test",
		"tool|--api-token|abc|--verbose":              "tool --api-token ... --verbose",
		"env|TOKEN=abc|make":                          "env TOKEN=... make",
		"sh|-c|echo a secret":                         `sh -c "echo ..."`,
		"echo|known|":                                 `echo [masked] ""`,
	} {
		if got := Command(strings.Split(command, "|"), mask); got != want {
			t.Errorf("%s gave %s, want %s", command, got, want)
		}
	}
	if got := Command([]string{"echo", strings.Repeat("x", 1<<20)}, mask); len(got) > MaxStory+len(Omitted) {
		t.Errorf("%d bytes were kept", len(got))
	}
}
