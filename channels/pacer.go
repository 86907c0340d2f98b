package channels

import "time"

// Snowflake's limits on one channel.
const (
	appendsPerSecond = 10
	bytesPerSecond   = 20_000_000
)

const (
	// An append carries at most maxAppendBytes before compression, and waits
	// until minAppendBytes are allowed, which is room for any usual chunk.
	maxAppendBytes = 8_000_000
	minAppendBytes = 4_000_000
	// paceWindow is a second and a little, for clocks that run unevenly.
	paceWindow = 1010 * time.Millisecond
)

// A pacer keeps a channel within its limits in every window of one second,
// however the server measures them. It spreads appends evenly, so that a burst
// never makes later rows wait for the window to clear.
type pacer struct {
	earliest time.Time
	recent   [appendsPerSecond]pacedAppend // Oldest first.
}

type pacedAppend struct {
	// expires counts from the answer, the latest the server can have seen it.
	expires time.Time
	bytes   int
}

func (p *pacer) record(started, answered time.Time, bytes int) {
	copy(p.recent[:], p.recent[1:])
	p.recent[len(p.recent)-1] = pacedAppend{expires: answered.Add(paceWindow), bytes: bytes}
	p.earliest = started.Add(max(paceWindow/appendsPerSecond, time.Duration(bytes)*time.Second/bytesPerSecond))
}

// allowance is how many bytes may be sent at the given time.
func (p *pacer) allowance(at time.Time) int {
	left := bytesPerSecond
	for _, a := range p.recent {
		if a.expires.After(at) {
			left -= a.bytes
		}
	}
	return left
}

// readyAt is when an append of that many bytes may start.
func (p *pacer) readyAt(bytes int) time.Time {
	at := p.earliest
	for i, a := range p.recent {
		if i > 0 && p.allowance(at) >= bytes {
			break
		}
		at = later(at, a.expires)
	}
	return at
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
