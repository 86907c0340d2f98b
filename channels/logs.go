package channels

import (
	"sync"
	"time"
)

const (
	logWindow = time.Minute
	// linesPerWindow is how many channels may log one message in a window. An
	// outage fails all channels alike, and a few of them tell the story.
	linesPerWindow = 10
)

// A logLimiter lets each message through once a window for each channel, and
// for only a few channels.
type logLimiter struct {
	mu       sync.Mutex
	messages map[string]*logHistory // Keyed by constant texts, so bounded.
}

type logHistory struct {
	since    time.Time
	channels map[*Channel]bool
	omitted  int
}

// allow also returns how many such lines were left out since the last one.
func (l *logLimiter) allow(now time.Time, ch *Channel, message string) (omitted int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.messages == nil {
		l.messages = map[string]*logHistory{}
	}
	h := l.messages[message]
	if h == nil {
		h = &logHistory{}
		l.messages[message] = h
	}
	if now.Sub(h.since) >= logWindow {
		h.since, h.channels = now, map[*Channel]bool{}
	}
	if h.channels[ch] || len(h.channels) >= linesPerWindow {
		h.omitted++
		return 0, false
	}
	h.channels[ch] = true
	omitted, h.omitted = h.omitted, 0
	return omitted, true
}
