package surface

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var extend = flag.Bool("extend", false, "add what is newly exported to the list of promises")

const promises = "testdata/api.txt"

// list gives, for each package, what a template of go list says about it.
func list(t *testing.T, format string, args ...string) map[string]string {
	output, err := exec.Command("go", append([]string{"list", "-f", "{{.ImportPath}} " + format}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	found := map[string]string{}
	for line := range strings.Lines(string(output)) {
		path, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		found[path] = rest
	}
	return found
}

func TestPosternLinksNeitherOllamaNorSQLite(t *testing.T) {
	for used := range list(t, "", "-deps", "postern/cmd/postern") {
		if strings.Contains(used, "ollama") || strings.Contains(used, "sqlite") {
			t.Errorf("postern links %s, which every run would have to start", used)
		}
	}
}

func TestExportedAPIIsAsPromised(t *testing.T) {
	var public []string
	for path, name := range list(t, "{{.Name}} {{len .GoFiles}}", "postern/...") {
		if !strings.Contains(path, "/internal/") && !strings.HasPrefix(name, "main ") && !strings.HasSuffix(name, " 0") {
			public = append(public, path)
		}
	}
	compiled := list(t, "{{.Export}}", append([]string{"-export"}, public...)...)
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	var exported []string
	for _, path := range public {
		p, err := imports.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		exported = append(exported, declarations(p)...)
	}
	text, err := os.ReadFile(promises)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(exported, line) {
			t.Errorf("programs may rely on what is gone or changed: %s", line)
		}
	}
	for _, line := range exported {
		if slices.Contains(promised, line) {
			continue
		}
		if promised = append(promised, line); !*extend {
			t.Errorf("newly exported: %s: hide it, or promise it for good with go test ./internal/test/surface -extend", line)
		}
	}
	if slices.Sort(promised); *extend {
		if err := os.WriteFile(promises, []byte(strings.Join(promised, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// declarations leaves out what takes or gives an internal type, which no other program can name.
func declarations(p *types.Package) (lines []string) {
	add := func(name string, o types.Object, about string) {
		if o.Exported() && !strings.Contains(about, "/internal/") {
			lines = append(lines, fmt.Sprint(p.Name(), ".", name, " ", about))
		}
	}
	for _, name := range p.Scope().Names() {
		switch o := p.Scope().Lookup(name).(type) {
		case *types.Const:
			add(name, o, fmt.Sprint(o.Type(), " = ", o.Val()))
		case *types.TypeName:
			named, _ := o.Type().(*types.Named)
			if !o.Exported() || named == nil {
				add(name, o, "= "+types.Unalias(o.Type()).String())
				continue
			}
			for method := range named.Methods() {
				add(name+"."+method.Name(), method, shape(method.Type()))
			}
			fields, isStruct := named.Underlying().(*types.Struct)
			if !isStruct {
				add(name, o, named.Underlying().String())
				continue
			}
			add(name, o, "struct")
			for field := range fields.Fields() {
				add(name+"."+field.Name(), field, shape(field.Type()))
			}
		default:
			add(name, o, shape(o.Type()))
		}
	}
	return lines
}

// shape is a type without the names of its parameters, which may change.
func shape(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return t.String()
	}
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var list []*types.Var
		for v := range tuple.Variables() {
			list = append(list, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(list...)
	}
	return types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic()).String()
}
