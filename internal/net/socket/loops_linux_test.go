package socket

import (
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestStopLetsTheLastStepAnswer(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	client, server := os.NewFile(uintptr(ends[0]), "client"), os.NewFile(uintptr(ends[1]), "server")
	defer client.Close()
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
