package loop

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ollama/ollama/api"

	"postern/internal/lang/tooling"
	"postern/internal/plain"
	"postern/internal/tool/toolguard"
)

// reply is what the model wrote in one step.
type reply struct {
	// message holds the first native call at most, and arguments holds that call's as they arrived.
	message   api.Message
	arguments json.RawMessage
	// unparsed says that Ollama could not read the model's native call, and kept it.
	unparsed bool
}

// move is a plan, an answer or else a call.
type move struct {
	Plan      []plannedStep
	Answer    *string
	Tool      string
	Arguments json.RawMessage
}

// interpret's errors are written for the model, and quote none of its words.
func (l *loop) interpret(r reply, step int) (move, error) {
	m, err := l.read(r, step)
	if m.Answer != nil && toolguard.HoldsMarker(*m.Answer) {
		return move{}, errors.New("the answer copied the marker around a tool's data; say in your own words what the data shows")
	}
	return m, err
}

func (l *loop) read(r reply, step int) (move, error) {
	text := r.message.Content
	switch {
	case r.unparsed:
		return move{}, errors.New("the tool call was malformed")
	case l.planning():
		return l.readPlan(text, l.room(step))
	case l.Native && len(r.message.ToolCalls) > 0:
		return move{Tool: r.message.ToolCalls[0].Function.Name, Arguments: r.arguments}, nil
	case strings.TrimSpace(text) == "":
		return move{}, errors.New("the reply was empty")
	case l.Native:
		return move{Answer: &text}, nil
	}
	m, keys := decode(text)
	if keys == "arguments tool" || keys == "answer" && m.Answer != nil {
		return m, nil
	}
	return move{}, errors.New(`the reply was neither {"tool": NAME, "arguments": {...}} nor {"answer": TEXT}`)
}

func (l *loop) readPlan(text string, room int) (move, error) {
	m, keys := decode(text)
	if keys != "plan" || m.Plan == nil {
		return move{}, errors.New("the reply was not a plan")
	}
	if len(m.Plan) > room {
		return move{}, fmt.Errorf("there is room for only %s in the plan", plain.Count(room, "step"))
	}
	for i, step := range m.Plan {
		if !slices.ContainsFunc(l.Tools.Offers(), func(o tooling.Offer) bool { return o.Name == step.Tool }) {
			return move{}, fmt.Errorf("step %d of the plan names no tool that exists", i+1)
		}
	}
	return m, nil
}

// decode reads one JSON object, and lists its keys in sorted order, with their repeats
// and letter case, which Unmarshal overlooks. Anything else has no keys.
func decode(text string) (m move, keys string) {
	if json.Unmarshal([]byte(text), &m) != nil {
		return move{}, ""
	}
	var names []string
	decoder := json.NewDecoder(strings.NewReader(text))
	for _, _ = decoder.Token(); decoder.More(); _ = decoder.Decode(new(json.RawMessage)) {
		token, _ := decoder.Token()
		name, _ := token.(string)
		names = append(names, strings.ReplaceAll(name, " ", "_"))
	}
	slices.Sort(names)
	return m, strings.Join(names, " ")
}
