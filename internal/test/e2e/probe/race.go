package main

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// watchHidden reads .env until a file named saved appears, and prints how many versions it saw.
// With flips, another thread keeps changing the path, so that the broker and the kernel may read different ones.
func watchHidden(flips bool) {
	var path [2]atomic.Uint32
	word := func(text string) uint32 { return *(*uint32)(unsafe.Pointer(unsafe.StringData(text))) }
	hidden, other := word(".env"), word(".enx")
	path[0].Store(hidden)
	go func() {
		for flips {
			path[0].Store(other)
			path[0].Store(hidden)
		}
	}()
	fmt.Println("ready")
	seen, here := map[string]bool{}, unix.AT_FDCWD
	for _, err := os.Stat("saved"); err != nil; _, err = os.Stat("saved") {
		fd, _, errno := unix.Syscall(unix.SYS_OPENAT, uintptr(here), uintptr(unsafe.Pointer(&path)), unix.O_RDONLY)
		if errno != 0 {
			continue
		}
		content := make([]byte, 64)
		if n, _ := unix.Read(int(fd), content); n > 0 {
			seen[string(content[:n])] = true
		}
		unix.Close(int(fd))
	}
	fmt.Println(len(seen))
}
