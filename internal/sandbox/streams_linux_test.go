package sandbox

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyInheritedPipesThatAreNamedArePassedOn(t *testing.T) {
	var inherited, own [2]int
	check(t, unix.Pipe2(inherited[:], 0))
	check(t, unix.Pipe2(own[:], unix.O_CLOEXEC))
	folder, err := unix.Open(t.TempDir(), unix.O_RDONLY, 0)
	check(t, err)
	for _, fd := range []int{inherited[0], inherited[1], own[0], own[1], folder} {
		defer unix.Close(fd)
	}
	args := []string{"/dev/fd/0", "/dev/fd/999", fmt.Sprint("--in=/proc/self/fd/", inherited[0])}
	for _, fd := range []int{own[0], folder, inherited[0]} {
		args = append(args, fmt.Sprint("/dev/fd/", fd))
	}
	if got := namedPipes(args); !slices.Equal(got, inherited[:1]) {
		t.Errorf("%q: got %v, want %v", args, got, inherited[:1])
	}
}

func TestOnlyASocketWithAFixedPeerCountsAsAPipe(t *testing.T) {
	for kind, want := range map[int]bool{unix.SOCK_STREAM: true, unix.SOCK_SEQPACKET: true, unix.SOCK_DGRAM: false} {
		pair, err := unix.Socketpair(unix.AF_UNIX, kind, 0)
		check(t, err)
		lone, err := unix.Socket(unix.AF_UNIX, kind, 0)
		check(t, err)
		if isPipeLike(pair[0]) != want || isPipeLike(lone) {
			t.Errorf("type %d: %v with a peer and %v without, want %v and false", kind, isPipeLike(pair[0]), isPipeLike(lone), want)
		}
		_, _, _ = unix.Close(pair[0]), unix.Close(pair[1]), unix.Close(lone)
	}
}
