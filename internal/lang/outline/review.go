package outline

import (
	"encoding/json"
	"net/netip"
	"time"
)

// Review is what a policy's files say to the commands that review it. None of it is enforced.
type Review struct {
	// Tests is in the order written.
	Tests    []Test
	Silences []Silence
}

// Test is a test block.
type Test struct {
	Name string
	// Client, At, Source and ResolvesTo are zero if they were left out.
	Client             string
	At                 time.Time
	Source, ResolvesTo netip.Addr
	Tainted            Taints
	Targets            []Target
	Calls              []Call
}

// Target is a well-formed target, and the verdict that it should get.
type Target struct {
	Text, Verdict string
	Place         Place
}

// Call is a tool call, and what should become of it.
type Call struct {
	Tool      string
	Arguments json.RawMessage
	// Outcome is allow, rewrite, deny or kill.
	Outcome string
	// Reason and Command are compared only if they are set.
	Reason  string
	Command []string
	Place   Place
}

// SilenceMarker begins a comment that silences findings.
const SilenceMarker = "postern:ignore"

// Silence is a comment that begins with SilenceMarker.
type Silence struct {
	// Text is what follows the marker.
	Text  string
	Place Place
	// First and Last are the lines of the entry, attribute or block that it stands above or beside.
	First, Last int32
}

// Source is a file whose syntax is sound, as UTF-8 with no byte order mark.
type Source struct {
	Path string
	Text []byte
}

// Match is a rule with an entry for a flow's name or address, or one that nearly is.
type Match struct {
	Rule, Verdict, Entry string
	// Miss says why the rule does not match, and is empty if it does.
	Miss Miss
}

// Miss is one of the constants here, or a reason of the policy's such as private_address.
type Miss string

// The parts of a rule that can keep it from matching.
const (
	MissName     Miss = "name"
	MissExcept   Miss = "except"
	MissSource   Miss = "source"
	MissClient   Miss = "client"
	MissProtocol Miss = "protocol"
	MissPort     Miss = "port"
	MissRequest  Miss = "request"
	MissLookup   Miss = "lookup"
	MissTaint    Miss = "untainted"
)
