//go:build !linux

package view

import (
	"io/fs"
	"time"
)

func stamp(info fs.FileInfo) string { return info.ModTime().String() }

func changedSince(info fs.FileInfo, t time.Time) bool { return info.ModTime().After(t) }
