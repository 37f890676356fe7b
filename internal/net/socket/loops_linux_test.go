package socket

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func pair(t *testing.T) (client, server *os.File) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	client, server = os.NewFile(uintptr(ends[0]), "client"), os.NewFile(uintptr(ends[1]), "server")
	t.Cleanup(func() { _ = client.Close() })
	return client, server
}

func TestStopLetsTheLastStepAnswer(t *testing.T) {
	client, server := pair(t)
	var loops Loops
	loops.Go(server, func() error {
		question := make([]byte, 1)
		if _, err := server.Read(question); err != nil {
			return err
		}
		for err := error(nil); err == nil; { // until Stop has ended the reading
			_, err = server.Read(make([]byte, 1))
		}
		_, err := server.Write(question)
		return err
	})
	if _, err := client.WriteString("?"); err != nil {
		t.Fatal(err)
	}
	loops.Stop(t.Context())
	_ = client.SetDeadline(time.Now().Add(10 * time.Second))
	if answer, err := io.ReadAll(client); string(answer) != "?" || err != nil {
		t.Errorf("got %q and %v, want the answer and then the end", answer, err)
	}
}

func TestStopEndsAStepThatCannotWrite(t *testing.T) {
	client, server := pair(t)
	ctx, giveUp := context.WithCancel(t.Context())
	var loops Loops
	var stuck error
	loops.Go(server, func() error {
		giveUp()
		_, stuck = server.Write(make([]byte, 16<<20))
		return stuck
	})
	loops.Stop(ctx)
	if got, _ := io.ReadAll(client); !errors.Is(stuck, os.ErrClosed) || len(got) == 16<<20 {
		t.Errorf("the write ended with %v, after %d bytes", stuck, len(got))
	}
}
