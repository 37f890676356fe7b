package knowledge

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"postern/internal/tool/knowledge/internal/index"
	"postern/internal/tool/knowledge/internal/passage"
)

const helperArgument = "serve-knowledge"

// request is one line of JSON. The first has only Size, and that many bytes of
// database follow it. Every later one has only Query: there is no other verb.
type request struct {
	Size  int
	Query index.Query
}

// reply is one line of JSON for each request.
type reply struct {
	Error string
	Info  index.Info
	Hits  []passage.Passage
}

// RunHelper must be called first in main. In the serving process it serves until
// the runner is gone and returns true, and main must then return.
func RunHelper() bool {
	if len(os.Args) != 2 || os.Args[1] != helperArgument {
		return false
	}
	replies := json.NewEncoder(os.Stdout)
	err := lockDown()
	if err == nil {
		err = answer(context.Background(), bufio.NewReader(os.Stdin), replies)
	}
	if !errors.Is(err, io.EOF) {
		_ = replies.Encode(reply{Error: err.Error()}) // there is nobody else to tell
	}
	return true
}

func answer(ctx context.Context, requests *bufio.Reader, replies *json.Encoder) error {
	first, err := nextRequest(requests)
	if err != nil {
		return err
	}
	database := make([]byte, first.Size)
	if _, err := io.ReadFull(requests, database); err != nil {
		return err
	}
	x, err := index.Open(ctx, database)
	if err != nil {
		return fmt.Errorf("its database is unsound: %w: build it again", err)
	}
	defer x.Close()
	debug.FreeOSMemory() // SQLite has its own copy
	for out := (reply{Info: x.Info}); ; {
		if err := replies.Encode(out); err != nil {
			return err
		}
		r, err := nextRequest(requests)
		if err != nil {
			return err
		}
		out = reply{}
		if out.Hits, err = x.Search(ctx, r.Query); err != nil {
			out.Error = "search the snapshot: " + err.Error()
		}
	}
}

func nextRequest(requests *bufio.Reader) (r request, err error) {
	line, err := requests.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &r)
	}
	return r, err
}
