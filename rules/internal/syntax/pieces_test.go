package syntax

import (
	"fmt"
	"strings"
	"testing"
)

// inPiecesOf spells out all that a reader finds in a file, with its places.
func inPiecesOf(size int, source string) (found string, deferrals int, err error) {
	defer func(usual int) { pieceSize = usual }(pieceSize)
	pieceSize = size
	var r Reader
	body := r.Parse("p.hcl", []byte(source))
	if body == nil {
		return "", 0, r.Err()
	}
	for _, b := range body.Blocks {
		if b.Type == deferred {
			deferrals++
		}
	}
	for _, a := range Attributes(body) {
		found += fmt.Sprintf("%s %#v\n", a.Name, a.SrcRange)
	}
	for b := range r.Blocks(body) {
		found += fmt.Sprintf("%s %q %#v %d\n", b.Type, b.Labels, b.Range(), len(b.Body.Attributes))
	}
	return found + fmt.Sprint(r.Silences()), deferrals, r.Err()
}

const rule = "deny \"é\" { domains = [\"a.test\"] }\n"

var awkward = []string{
	rule + rule + "version = 1\n" + rule + "locals {\na = {\n}\n}\n" + rule + rule,
	rule + "/* }\n" + rule + rule + "*/\n" + rule + rule,
	rule + "allow \"a\" {\ndescription = <<X\n}\n" + rule + "X\n}\n" + rule + rule,
	rule + "# postern:ignore shadowed\n\n" + rule + "deny \"b\" {\n} # postern:ignore x\n" + rule + rule,
	strings.ReplaceAll(rule+rule+"allow = {\n}\n"+rule, "\n", "\r\n"),
	rule + rule + "version = 1\n" + rule + rule + "version = 1\n",
	rule + "deny \"a\" { cidrs = }\n" + rule + rule + rule,
	rule + "}\n" + rule + "deny {\nversion = 1\n" + rule + rule,
	rule + "deny \"a\" { ports = [1 + 1] }\n" + rule + rule,
	rule + "deny \"a\" { ports = [1]; }\n" + rule + rule,
}

func readsAsTheWhole(t *testing.T, size int, source string) (deferrals int) {
	want, _, wantErr := inPiecesOf(len(source), source)
	got, deferrals, err := inPiecesOf(size, source)
	if (err == nil) != (wantErr == nil) || err == nil && got != want {
		t.Fatalf("in pieces of %d, %q is\n%s, %v\nand not\n%s, %v", size, source, got, err, want, wantErr)
	}
	return deferrals
}

func TestFileInPiecesOfAnySizeReadsAsTheWhole(t *testing.T) {
	deferrals := 0
	for _, source := range awkward {
		for size := range len(source) {
			deferrals += readsAsTheWhole(t, size, source)
		}
	}
	if deferrals == 0 {
		t.Error("no piece was deferred")
	}
}

func TestMistakeInADeferredPieceHasItsLine(t *testing.T) {
	_, deferrals, err := inPiecesOf(2*len(rule), rule+rule+"deny \"a\" { cidrs = }\n"+rule+rule+rule)
	if deferrals < 2 || err == nil || !strings.HasPrefix(err.Error(), "p.hcl:3:20:") {
		t.Errorf("%d pieces were deferred, and the error is %v", deferrals, err)
	}
}

func FuzzPiecesReadAsTheWhole(f *testing.F) {
	for _, source := range awkward {
		f.Add(uint8(50), source)
	}
	f.Fuzz(func(t *testing.T, size uint8, source string) { readsAsTheWhole(t, int(size), source) })
}
