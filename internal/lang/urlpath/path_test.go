package urlpath

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestNormalize(t *testing.T) {
	for path, want := range map[string]string{
		"": "/", "/": "/", "/a/b/": "/a/b/", "/a//b": "/a//b", "/%61%7e%2d": "/a~-", "/a%2fb": "/a%2Fb", "/é b": "/%C3%A9%20b",
		"/a/./b/../c": "/a/c", "/a/%2e%2E/b": "/b", "/../../a": "/a", "/a/b/..": "/a/", "/a/.": "/a/", "/a..b/...": "/a..b/...", "/@x/a;v=1": "/@x/a;v=1",
		"/a/..%2Fb": "", "/a/%2e%2e%2fb": "", "/a/b%2F..": "", "/a%2Fb/../c": "", `/a/..\b`: "", "/a/..%5Cb": "", "/a/..;/b": "",
		"/a/%252e%252e/b": "", "/a/..%252Fb": "", "/a/..%00/b": "", "/a%": "", "/a%2": "", "/a%zz": "", "/a%+1": "", "*": "", "a": "",
	} {
		if got, err := Normalize(path); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", path, got, err, want)
		}
	}
	for path, want := range map[string]string{"/a/b": "/a/b", "///a%2Fb": "/a/b", "/a;x/b%5Cc%20": "/a/b/c%20", "/%2561": "/a"} {
		if got := Loose(path); got != want {
			t.Errorf("%q loosely: got %q, want %q", path, got, want)
		}
	}
}

func glob(t *testing.T, text string) *Glob {
	g, err := ParseGlob(text)
	if err != nil {
		t.Fatal(text, err)
	}
	return g
}

func TestMatch(t *testing.T) {
	for c, want := range map[[2]string]bool{
		{"/a/*", "/a/b"}: true, {"/a/*", "/a/"}: true, {"/a/*", "/a/b/c"}: false, {"/a/*", "/a/b%2Fc"}: true, {"/a/*", "/a"}: false,
		{"/a/**", "/a/b/c"}: true, {"/a/**", "/ab"}: false, {"/a/**", "/a%2Fb"}: false, {"/**/c.js", "/a/b/c.js"}: true, {"/**/c.js", "/a/cxjs"}: false,
		{"/*2F", "/%2F"}: false, {"/%61 b", "/a%20b"}: true, {"/A", "/a"}: false,
	} {
		if got := glob(t, c[0]).Match(c[1]); got != want {
			t.Errorf("%q: got %v", c, got)
		}
	}
}

func TestClassesCoverEveryPath(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(most int, pieces ...string) string {
		text := "/"
		for range random.IntN(most) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	for range 200 {
		var globs []*Glob
		var texts []string
		for range 4 {
			if g, err := ParseGlob(draw(5, "a", "x", "/", ".", "*", "**", "%2F")); err == nil {
				globs, texts = append(globs, g), append(texts, g.String())
			}
		}
		class := func(path string) (matches string) {
			for _, g := range globs {
				matches += fmt.Sprint(g.Match(path))
			}
			return matches
		}
		samples, err := Classes(texts)
		known := map[string]bool{}
		for _, sample := range samples {
			known[class(sample)] = true
		}
		if err != nil || len(known) != len(samples) {
			t.Fatalf("%q: got %q, %v", texts, samples, err)
		}
		for range 300 {
			if path, err := Normalize(draw(7, "a", "x", "z", "/", ".", "%2F")); err == nil && !known[class(path)] {
				t.Fatalf("%q: no sample in %q is like %q", texts, samples, path)
			}
		}
	}
}

func FuzzNormalize(f *testing.F) {
	f.Add("/a/%2e./b%2f;c//d")
	f.Fuzz(func(t *testing.T, path string) {
		if once, err := Normalize(path); err == nil {
			if twice, err := Normalize(once); twice != once || err != nil {
				t.Errorf("%q became %q, and then %q, %v", path, once, twice, err)
			}
		}
	})
}
