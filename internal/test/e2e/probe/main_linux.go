// Command probe makes single system calls for the tests, and prints how each went.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

func main() {
	var scratch [256]byte
	pointer := uintptr(unsafe.Pointer(&scratch))
	call := func(number uintptr, a, b, c uintptr) error {
		if _, _, errno := unix.Syscall(number, a, b, c); errno != 0 {
			return errno
		}
		return nil
	}
	var err error
	switch os.Args[1] {
	case "resolve":
		var addresses []string
		if addresses, err = (&net.Resolver{PreferGo: true}).LookupHost(context.Background(), os.Args[2]); err == nil {
			fmt.Println(len(addresses))
			return
		}
	case "poll-hidden", "race-hidden":
		watchHidden(os.Args[1] == "race-hidden")
		return
	case "connect":
		_, err = net.Dial("unix", os.Args[2])
	case "listen-and-connect":
		if _, err = net.Listen("unix", os.Args[2]); err == nil {
			_, err = net.Dial("unix", os.Args[2])
		}
	case "vsock": // made, and never connected
		_, err = unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	case "io_uring":
		err = call(unix.SYS_IO_URING_SETUP, 1, pointer, 0)
	case "keyring":
		_, err = unix.KeyctlGetKeyringID(unix.KEY_SPEC_THREAD_KEYRING, true)
	case "type":
		scratch[0] = ' '
		err = call(unix.SYS_IOCTL, 0, 1<<32|unix.TIOCSTI, pointer)
	case "trace-init":
		err = unix.PtraceSeize(1)
	}
	fmt.Println(os.Args[1], err)
}
