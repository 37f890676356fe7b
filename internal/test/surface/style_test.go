package surface

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// hidesEffect reports whether the statement before a condition does more than declare its operands, or set the error that it tests.
func hidesEffect(before ast.Stmt, condition ast.Expr) bool {
	assignment, ok := before.(*ast.AssignStmt)
	if !ok {
		return before != nil
	}
	last := types.ExprString(assignment.Lhs[len(assignment.Lhs)-1])
	testsError := condition != nil && strings.HasSuffix(strings.ToLower(last), "err") &&
		(types.ExprString(condition) == last+" != nil" || types.ExprString(condition) == last+" == nil")
	return assignment.Tok != token.DEFINE && !testsError
}

func hiddenEffects(t *testing.T, name string, source []byte) (places []string) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		hidden := false
		switch node := node.(type) {
		case *ast.IfStmt:
			hidden = hidesEffect(node.Init, node.Cond)
		case *ast.SwitchStmt:
			hidden = hidesEffect(node.Init, nil)
		case *ast.IndexExpr:
			literal, ok := node.X.(*ast.CompositeLit)
			hidden = ok && strings.HasPrefix(types.ExprString(literal.Type), "map[bool]")
		}
		if hidden {
			places = append(places, files.Position(node.Pos()).String())
		}
	}
	return places
}

func TestConditionsHideNothing(t *testing.T) {
	const sample = `package p; func f() { if a = b; c {}; if g(); c {}; switch a = b; {}; _ = map[bool]int{}[c]; if a, err = g(); err != nil {}; if a := b; c {} }`
	if found := hiddenEffects(t, "sample", []byte(sample)); len(found) != 4 {
		t.Fatalf("in the sample: %v", found)
	}
	err := filepath.WalkDir("../../..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".tools":
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		source, err := os.ReadFile(path)
		for _, place := range hiddenEffects(t, path, source) {
			t.Errorf("%s: write a plain statement, and then a plain if", place)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
