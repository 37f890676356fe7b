package sandbox

import (
	"os"
	"path/filepath"
	"testing"
)

// fakeProc counts the processes 2 and 3 of a /proc with the given files.
func fakeProc(t *testing.T, files map[string]string) processes {
	proc := t.TempDir()
	for name, content := range files {
		path := filepath.Join(proc, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(content), 0o644))
	}
	all := processes{}
	check(t, all.add(proc+"/2"))
	check(t, all.add(proc+"/3"))
	return all
}

func TestSharedMemoryIsCountedOnce(t *testing.T) {
	const status, rollup = "Name:\tsh\nThreads:\t2\nRssFile:\t9000 kB\nRssAnon:\t 1000 kB\nVmPTE:\t10 kB\n", "Pss_Anon:  500 kB\n"
	all := fakeProc(t, map[string]string{"2/status": status, "2/smaps_rollup": rollup, "3/status": status, "3/smaps_rollup": rollup})
	if all.exceed(1020<<10) || !all.exceed(1019<<10) || all.threads() != 4 {
		t.Errorf("want 1020 KiB and 4 threads from %v", all)
	}
}

func TestMemoryIsCountedAfterTheFirstThreadHasEnded(t *testing.T) {
	const ended = "Threads:\t2\n"
	all := fakeProc(t, map[string]string{
		"2/status": ended, "2/task/2/status": ended, "2/task/9/status": ended + "RssAnon:\t1000 kB\n", "2/task/9/smaps_rollup": "Pss_Anon: 1000 kB\n",
	})
	if len(all) != 1 || all.exceed(1000<<10) || !all.exceed(999<<10) {
		t.Errorf("want one process with 1000 KiB from %v", all)
	}
}
