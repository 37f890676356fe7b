package view

import (
	"errors"
	"os"
	"reflect"
	"testing"
)

func TestSuppliedFileJoinsTheHostsOrIsLeftOut(t *testing.T) {
	top := t.TempDir()
	if err := errors.Join(os.Mkdir(top+"/folder", 0o755), os.WriteFile(top+"/folder/theirs", nil, 0o644), os.Symlink("folder", top+"/link")); err != nil {
		t.Fatal(err)
	}
	shown := func(path string) Mount {
		return Mount{Path: top + path, Kind: ReadOnly, Source: top + path, Optional: true}
	}
	link := Mount{Path: top + "/link", Kind: Link, Source: "folder"}
	for path, want := range map[string][]Mount{
		"/folder/new/ours": {shown("/folder/theirs"), link, {Path: top + "/folder/new/ours", Kind: File, Source: "text"}},
		"/folder/theirs":   {shown("/folder/theirs"), link},
		"/link/ours":       {shown("/folder"), link},
	} {
		v := View{Mounts: []Mount{shown("")}}
		if v.AddFiles(map[string][]byte{top + path: []byte("text")}, nil); !reflect.DeepEqual(v.Mounts, want) {
			t.Errorf("%s: got %v, want %v", path, v.Mounts, want)
		}
	}
}
