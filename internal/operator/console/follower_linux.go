package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"postern/internal/operator/control"
)

const (
	// redial is short, so that a run has little time in which to start and end unseen.
	redial          = 100 * time.Millisecond
	maxEarlierKills = 16
)

// view is what the page is drawn from.
type view struct {
	Socket string `json:"socket"`
	// Absent is why no supervisor answers. Overview is then the last that was seen, if any was.
	Absent   string            `json:"absent,omitempty"`
	Overview *control.Overview `json:"overview,omitempty"`
	// EarlierKills are those of the supervisors that had the socket before.
	EarlierKills []control.Kill `json:"earlier_kills,omitempty"`
}

// follower keeps what a supervisor last said, whether or not a browser is looking.
type follower struct {
	socket string

	mu      sync.Mutex
	latest  *control.Overview
	earlier []control.Kill
}

func (f *follower) follow(ctx context.Context, notify func(string)) {
	for first := true; ; first = false {
		met := false
		err := control.Follow(ctx, f.socket, func(o *control.Overview) {
			f.keep(o)
			if !met {
				met = true
				notify(fmt.Sprintf("showing %s, process %d", o.Status.Mode, o.Status.PID))
			}
		})
		switch {
		case ctx.Err() != nil:
			return
		case met:
			notify("the supervisor has gone; its last state is kept until another starts")
		case first:
			notify(fmt.Sprint("waiting, since ", err))
		}
		time.Sleep(redial)
	}
}

func (f *follower) keep(o *control.Overview) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch old := f.latest; {
	case old == nil:
	case old.Status.ID != o.Status.ID:
		f.earlier = slices.Concat(old.Kills, f.earlier)
		f.earlier = f.earlier[:min(len(f.earlier), maxEarlierKills)]
	case old.Last: // o was asked for earlier, and came later
		return
	}
	f.latest = o
}

func (f *follower) view() view {
	v := view{Socket: f.socket}
	reply, err := control.Call(f.socket, "overview", "")
	if err == nil && reply.Overview == nil {
		err = errors.New(reply.Refusal)
	}
	if err != nil {
		v.Absent = err.Error()
	} else {
		f.keep(reply.Overview)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	v.Overview, v.EarlierKills = f.latest, f.earlier
	return v
}
