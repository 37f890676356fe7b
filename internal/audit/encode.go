package audit

import (
	"encoding/json"
	"net/netip"
	"strconv"
	"time"
)

// line is a record being written out. Every request waits for this, and reflection
// would be most of that wait, so the fields are spelled out. The bytes are encoding/json's.
type line []byte

func (r *Record) appendTo(buffer []byte) []byte {
	l := line(strconv.AppendInt(append(buffer, `{"v":`...), int64(r.Version), 10))
	l = strconv.AppendUint(append(l, `,"seq":`...), r.Seq, 10)
	l = append(r.Time.AppendFormat(append(l, `,"time":"`...), time.RFC3339Nano), '"')
	l = l.key("session").quote(r.Session).key("kind").quote(string(r.Kind)).
		text("verdict", r.Verdict).text("rule", r.Rule).text("reason", r.Reason).flag("dry_run", r.DryRun).
		address("source", r.Source).text("name", r.Name).text("type", r.Type).
		address("address", r.Address).number("port", int64(r.Port)).text("protocol", r.Protocol).
		flag("inbound", r.Inbound).flag("forwarded", r.Forwarded).
		text("method", r.Method).text("path", r.Path).text("tool", r.Tool).text("param", r.Param).text("program", r.Program).text("call", r.Call).
		number("bytes_out", r.BytesOut).number("bytes_in", r.BytesIn).number("count", int64(r.Count)).text("detail", r.Detail)
	if len(r.Taints) > 0 {
		list, _ := json.Marshal(r.Taints) // strings cannot fail
		l = append(l.key("taints"), list...)
	}
	if r.Exit != nil {
		l = strconv.AppendInt(l.key("exit"), int64(*r.Exit), 10)
	}
	if s := r.Story; s != nil {
		l = l.text("policy", s.Policy).text("mac", s.MAC).text("command", s.Command).
			text("task", s.Task).text("model", s.Model).text("digest", s.Digest).text("arguments", s.Arguments)
	}
	return append(l.key("prev").quote(r.Prev).text("signature", r.Signature), '}', '\n')
}

func (l line) key(name string) line { return append(append(append(l, ',', '"'), name...), '"', ':') }

func (l line) quote(text string) line {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			quoted, _ := json.Marshal(text) // a string cannot fail
			return append(l, quoted...)
		}
	}
	return append(append(append(l, '"'), text...), '"')
}

func (l line) text(name, value string) line {
	if value == "" {
		return l
	}
	return l.key(name).quote(value)
}

func (l line) number(name string, value int64) line {
	if value == 0 {
		return l
	}
	return strconv.AppendInt(l.key(name), value, 10)
}

func (l line) flag(name string, value bool) line {
	if !value {
		return l
	}
	return append(l.key(name), "true"...)
}

func (l line) address(name string, value netip.Addr) line {
	switch {
	case !value.IsValid():
		return l
	case value.Zone() != "":
		return l.text(name, value.String())
	}
	return append(value.AppendTo(append(l.key(name), '"')), '"')
}
