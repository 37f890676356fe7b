package inspect

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"postern/internal/lang/signature"
	"postern/rules"
)

const value = "s3cret/value+1234"

func prepare(t testing.TB, content string) (*Inspector, error) {
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	policy, err := rules.Load(rules.Input{Texts: map[string][]byte{"p.hcl": []byte(`secret "api" {
		file    = "` + path + `"
		domains = ["api.test"]
	}`)}})
	if err != nil {
		t.Fatal(err)
	}
	return Prepare(policy, NewAuthority)
}

func flowTo(name string) rules.Flow {
	parsed, _ := rules.ParseName(name)
	return rules.Flow{Name: parsed}
}

func TestSecretFilesAsPeopleSaveThem(t *testing.T) {
	for content, want := range map[string]string{
		value: "", value + "\n": "", "\ufeff " + value + "\r\n\r\n": "", "\xff\xfe" + strings.Join(strings.Split(value, ""), "\x00") + "\x00": "",
		"": "must hold from", value + "\nsecond line": "line break", strings.Repeat("x", 1<<20): "larger than",
	} {
		switch inspector, err := prepare(t, content); {
		case want == "" && (err != nil || inspector.secrets[0].value != value):
			t.Errorf("%.40q: %v", content, err)
		case want != "" && (err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), value)):
			t.Errorf("%.40q: got %v, want %q", content, err, want)
		}
	}
}

// pieces yields text in reads of random sizes.
type pieces struct {
	text   []byte
	most   int
	random *rand.Rand
}

func (p *pieces) Read(buffer []byte) (int, error) {
	if len(p.text) == 0 {
		return 0, io.EOF
	}
	n := copy(buffer, p.text[:min(len(p.text), 1+p.random.IntN(p.most))])
	p.text = p.text[n:]
	return n, nil
}

func TestRepliesAreMaskedHoweverTheyAreSplit(t *testing.T) {
	inspector, _ := prepare(t, value)
	mask, random := inspector.Mask(flowTo("api.test")), rand.New(rand.NewPCG(1, 2))
	if inspector.Mask(flowTo("other.test")) != nil {
		t.Error("another server's replies are masked")
	}
	for round := range 300 {
		basic := base64.StdEncoding.EncodeToString([]byte("user"[:round%5] + ":" + value))
		filler := strings.Repeat("s3c.", random.IntN(40_000)*(round%2))
		text := filler + value + value + " " + basic + ` s3cret\/value+1234 s3cret%2Fvalue%2B1234 s3cret/val`
		size := []int64{-1, int64(len(text))}[round/2%2]
		got, err := io.ReadAll(mask.Reader(&pieces{[]byte(text), []int{9, 100_000}[round%2], random}, size))
		rest := strings.TrimPrefix(string(got), filler)
		if err != nil || len(got) != len(text) || strings.Count(rest, "ret") != 1 || strings.Contains(rest, basic[11:19]) || !strings.HasSuffix(rest, "* s3cret/val") {
			t.Fatalf("round %d: got %.300q, %v", round, rest, err)
		}
	}
}

func TestEchoesAreMaskedHoweverTheyAreEscaped(t *testing.T) {
	const odd = `k3y/with'all"the\odd +<ones>&é=~!_1234567890abcdefghijklmnopqrstuvwxyz`
	inspector, _ := prepare(t, odd)
	mask, random := inspector.Mask(flowTo("api.test")), rand.New(rand.NewPCG(5, 6))
	const tail = "_1234567890abcdefghijklmnopqrstuvwxyz"
	inJSON := func(text string) string {
		quoted, _ := json.Marshal(text)
		return string(quoted[1 : len(quoted)-1])
	}
	wrap := func(text string, width int, between string) string {
		return strings.TrimSuffix(regexp.MustCompile(fmt.Sprintf(".{%d}", width)).ReplaceAllString(text, "${0}"+between), between)
	}
	digits := base64.RawStdEncoding.EncodeToString([]byte(odd))
	digits = digits[:8*len(odd)/6]
	for name, echo := range map[string]string{
		"Python's repr":          `k3y/with\'all"the\\odd +<ones>&é=~!` + tail,
		"Python's repr of bytes": `k3y/with\'all"the\\odd +<ones>&\xc3\xa9=~!` + tail,
		"Python's json":          `k3y/with'all\"the\\odd +<ones>&\u00e9=~!` + tail,
		"Python's quote":         `k3y/with%27all%22the%5Codd%20%2B%3Cones%3E%26%C3%A9%3D~%21` + tail,
		"encodeURIComponent":     `k3y%2Fwith'all%22the%5Codd%20%2B%3Cones%3E%26%C3%A9%3D~!` + tail,
		"Python's html":          `k3y/with&#x27;all&quot;the\odd +&lt;ones&gt;&amp;é=~!` + tail,
		"a form":                 url.QueryEscape(odd),
		"a form in a form":       strings.ToLower(url.QueryEscape(url.QueryEscape(odd))),
		"HTML in HTML":           html.EscapeString(html.EscapeString(odd)),
		"JSON":                   inJSON(odd),
		"JSON in JSON":           inJSON(inJSON(odd)),
		"base64 for mail":        wrap(digits, 76, "\r\n"),
		"base64 in YAML":         wrap(digits, 60, "\n    "),
		"base64 lines in JSON":   inJSON(wrap(digits, 64, "\r\n")),
		"base64 lines in a form": url.QueryEscape(wrap(digits, 64, "\n")),
		"hex in pairs":           wrap(hex.EncodeToString([]byte(odd)), 2, " "),
	} {
		const before, after = `k3y/w 100% \n&amp; "`, `" k3y/with`
		want := before + regexp.MustCompile(`[^\r\n]`).ReplaceAllStringFunc(echo, func(c string) string { return strings.Repeat("*", len(c)) }) + after
		for _, most := range []int{1 << 20, 1, 7} {
			got, err := io.ReadAll(mask.Reader(&pieces{[]byte(before + echo + after), most, random}, -1))
			if early := len(before) + 12; most < 1<<20 && len(got) > early { // up to three bytes of the value may have left
				copy(got[len(before):early], want[len(before):])
			}
			if err != nil || string(got) != want {
				t.Errorf("%s in pieces of %d: got %q, %v", name, most, got, err)
			}
		}
	}
}

func TestMaskingHoldsNoOrdinaryEventBack(t *testing.T) {
	inspector, _ := prepare(t, value)
	for _, event := range []string{"data: s3c", "data: {\"a\":\"100%\"}\n\n", "id: 733363\n", `a \`, "x &", strings.Repeat(`\`, 1<<15), strings.Repeat("%25", 1<<13)} {
		if _, hold := inspector.Mask(flowTo("api.test")).apply([]byte(event)); hold > 0 {
			t.Errorf("%d bytes of %.40q are held", hold, event)
		}
	}
}

func BenchmarkMask(b *testing.B) {
	inspector, _ := prepare(b, value)
	source, _ := os.ReadFile("echo.go")
	quoted, _ := json.Marshal(string(source))
	for name, body := range map[string][]byte{"source": source, "JSON": quoted} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				inspector.Mask(flowTo("api.test")).apply(body)
			}
		})
	}
}

func TestNoPartOfASignatureLeavesInABodyOfKnownLength(t *testing.T) {
	inspector, _ := prepare(t, value)
	random, refused := rand.New(rand.NewPCG(3, 4)), errors.New("refused")
	for round := range 60 {
		before, leak := strings.Repeat("ordinary. ", []int{1, 6552, 13_000}[round%3]+random.IntN(3)), []string{"", value}[round%2]
		text := before + leak + strings.Repeat(" words.", random.IntN(300))
		r := httptest.NewRequest(http.MethodPost, "/", &pieces{[]byte(text), []int{3000, 100_000}[round/6%2], random})
		r.ContentLength = int64(len(text))
		early := inspector.ScreenBody(r, func(*signature.Signature) error { return refused })
		got, err := io.ReadAll(r.Body)
		if leak == "" && (err != nil || string(got) != text) || leak != "" && (!errors.Is(err, refused) || !strings.HasPrefix(before, string(got))) {
			t.Fatalf("round %d: %d of %d bytes, %v", round, len(got), len(text), err)
		}
		if leak != "" && len(text) <= pieceSize && early == nil {
			t.Fatalf("round %d: a small body was not refused at once", round)
		}
	}
}

func TestCredentialsInTheirPlaceAreNoLeak(t *testing.T) {
	inspector, _ := prepare(t, value)
	token, keyID := "ghp"+"_"+strings.Repeat("a1B2", 9), "AKIA"+"ABCDEFGH234567AB"
	for c, want := range map[[3]string]string{
		{"/", "Authorization", "Bearer " + token}:           "",
		{"/?X-Amz-Credential=" + keyID + "%2F2026", "", ""}: "",
		{"/", "X-Note", token}:                              "github_token",
		{"/?k=" + keyID, "", ""}:                            "aws_key",
		{"/", "Authorization", "Bearer " + value}:           "secret.api",
	} {
		r := httptest.NewRequest(http.MethodGet, c[0], nil)
		r.Header.Set(c[1], c[2])
		if found := inspector.ScreenHead(r); (found == nil) != (want == "") || found != nil && found.Name != want {
			t.Errorf("%q: got %v, want %q", c, found, want)
		}
	}
}

func BenchmarkScreenBody(b *testing.B) {
	inspector, _ := prepare(b, value)
	random := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	source, _ := os.ReadFile("echo.go")
	for name, body := range map[string][]byte{
		"binary": random, "base64": []byte(base64.StdEncoding.EncodeToString(random)), "source": bytes.Repeat(source, 1000),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
				_ = inspector.ScreenBody(r, func(s *signature.Signature) error { return errors.New(s.Name) })
				if _, err := io.Copy(io.Discard, r.Body); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
