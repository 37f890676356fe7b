package surface

import (
	"os"
	"testing"

	"golang.org/x/tools/go/packages"
)

// Checking types takes seconds, where compiling takes minutes. make cross does that.
func TestProgramsTypeCheckForOtherPlatforms(t *testing.T) {
	if testing.Short() {
		t.Skip("it checks every dependency twice")
	}
	for _, system := range []string{"linux", "darwin"} {
		programs, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedTypes | packages.NeedSyntax | packages.NeedImports | packages.NeedDeps,
			Env:  append(os.Environ(), "GOOS="+system, "GOARCH=arm64", "CGO_ENABLED=0"),
		}, "postern/cmd/postern", "postern/cmd/postern-agent")
		if err != nil || len(programs) != 2 {
			t.Fatalf("%s: %d programs, %v", system, len(programs), err)
		}
		packages.Visit(programs, nil, func(p *packages.Package) {
			for _, err := range p.Errors {
				t.Errorf("%s/arm64: %v", system, err)
			}
		})
	}
}
