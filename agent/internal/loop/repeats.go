package loop

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"postern/internal/lang/tooling"
)

// maxRepeats is how often one call may give one result. It leaves room to wait for a change.
const maxRepeats = 3

// repeats holds the latest result of each call of a run.
type repeats map[string]repeat

type repeat struct {
	result [sha256.Size]byte
	times  int
}

// keyOf overlooks spaces and the order of keys.
func keyOf(call tooling.Call) string {
	var arguments map[string]json.RawMessage
	if json.Unmarshal(call.Arguments, &arguments) != nil {
		return call.Tool + " " + string(call.Arguments)
	}
	return call.Tool + " " + string(encode(arguments))
}

// add returns how many times in a row the call has had this result.
func (r repeats) add(call tooling.Call, result tooling.Result) int {
	key, now := keyOf(call), repeat{sha256.Sum256(fmt.Append(nil, result.Status, result.Refusal, result.Output, result.Errors)), 1}
	if before := r[key]; before.result == now.result {
		now.times += before.times
	}
	r[key] = now
	return now.times
}

func (r repeats) exhausted(call tooling.Call) bool { return r[keyOf(call)].times >= maxRepeats }
