package view

import (
	"fmt"
	"io/fs"
	"syscall"
	"time"
)

// stamp has the time of the last change, which no command can set back.
func stamp(info fs.FileInfo) string {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim)
}

func changedSince(info fs.FileInfo, t time.Time) bool {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return time.Unix(stat.Ctim.Unix()).After(t)
}
