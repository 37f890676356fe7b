package wrap

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"

	"postern/internal/operator/control"
	"postern/internal/operator/prompt"
	"postern/internal/plain"
)

// asker puts a run's questions to the person at its terminal.
type asker struct {
	*wrapped
	// refused holds the rules of what got a no, which is not asked again, and told the questions that were left to ctl.
	refused, told map[string]bool
}

// startAsking returns the function that ends it, once the screen is the command's again.
func (w *wrapped) startAsking() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped, a := make(chan struct{}), asker{w, map[string]bool{}, map[string]bool{}}
	go func() {
		defer close(stopped)
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.asked:
				a.attend(ctx)
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// next turns down what has been refused before, and returns the oldest question that is left.
func (a asker) next() (control.Pending, bool) {
	for _, p := range a.supervisor.Pending() {
		if a.refused[p.AsRule] {
			_, _ = a.supervisor.Answer(p.ID, false) // or else it is gone already
		} else if !a.told[p.ID] {
			return p, true
		}
	}
	return control.Pending{}, false
}

func (a asker) attend(ctx context.Context) {
	if _, waits := a.next(); !waits {
		return
	}
	err := a.box.Borrow(ctx, func(ctx context.Context, tty *os.File) bool {
		screen := prompt.Open(ctx, tty)
		for p, waits := a.next(); waits && ctx.Err() == nil; p, waits = a.next() {
			a.ask(ctx, screen, p)
		}
		return screen.Close()
	})
	for p, waits := a.next(); waits && ctx.Err() == nil; p, waits = a.next() {
		a.told[p.ID] = true
		why := "the question was interrupted"
		if err != nil {
			why = err.Error()
		}
		a.Notify(fmt.Sprintf("%s waits for an answer, and %s: run postern ctl approve %s, or postern ctl reject %[3]s", destination(p), why, p.ID))
	}
}

func destination(p control.Pending) string {
	host := cmp.Or(p.Name, p.Address.String())
	if p.Port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(int(p.Port)))
	}
	if p.Protocol != "tcp" {
		return p.Protocol + "://" + host
	}
	return host
}

func (a asker) ask(ctx context.Context, screen *prompt.Screen, p control.Pending) {
	lines := []string{"postern: the command wants to reach something that no rule allows.", ""}
	row := func(what, value string) {
		if value != "" {
			quoted := strconv.QuoteToASCII(plain.Clip(value, 300))
			lines = append(lines, fmt.Sprintf("%-12s %s", what, quoted[1:len(quoted)-1]))
		}
	}
	row("program", p.Program)
	row("destination", destination(p))
	if p.Name != "" && p.Address.IsValid() {
		row("address", p.Address.String())
	}
	row("request", p.Request())

	choices := []prompt.Choice{{Word: "once", Meaning: "allow it until this run ends"}, {Word: "no", Meaning: "refuse it until this run ends"}}
	if a.Remember != "" {
		choices = slices.Insert(choices, 1, prompt.Choice{Word: "always", Meaning: "allow it, and add a rule to " + plain.Text(a.Remember)})
	} else {
		lines = append(lines, "", "To be offered \"always\", start with --remember FILE.")
	}
	stands := func() bool {
		return slices.ContainsFunc(a.supervisor.Pending(), func(now control.Pending) bool { return now.ID == p.ID })
	}
	for {
		switch answer := screen.Ask(ctx, lines, choices, stands); answer {
		case "":
		case "always":
			if _, err := a.supervisor.Always(p.ID); err != nil && stands() {
				row("not saved", err.Error())
				continue
			}
		default:
			a.refused[p.AsRule] = answer == "no"
			_, _ = a.supervisor.Answer(p.ID, answer == "once") // or else ctl has answered
		}
		return
	}
}
