package budget

import "time"

// steps is how finely a window slides.
const steps = 60

// meter adds up what was spent in a sliding window. Spending that is close in
// time is kept together and dated by its latest part, so it may count for up to
// one step too long, but never too briefly.
type meter struct {
	spans []span // the oldest first
	total int64
}

type span struct {
	first, last time.Time
	amount      int64
}

func (m *meter) spent(now time.Time, window time.Duration) int64 {
	for len(m.spans) > 0 && now.Sub(m.spans[0].last) >= window {
		m.total, m.spans = m.total-m.spans[0].amount, m.spans[1:]
	}
	return m.total
}

func (m *meter) add(now time.Time, window time.Duration, amount int64) {
	if len(m.spans) == 0 || now.Sub(m.spans[len(m.spans)-1].first) >= window/steps {
		m.spans = append(m.spans, span{first: now})
	}
	latest := &m.spans[len(m.spans)-1]
	latest.last, latest.amount, m.total = now, latest.amount+amount, m.total+amount
}
