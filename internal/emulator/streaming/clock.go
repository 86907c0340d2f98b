package streaming

import (
	"sync"
	"time"
)

// Clock is a Server's only source of time.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f once d has passed, never from within AfterFunc itself, unless
	// stop is called first.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (systemClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop
}

// timers owns all of a Server's background work.
type timers struct {
	clock   Clock
	closed  chan struct{}
	running sync.WaitGroup

	mu     sync.Mutex
	lastID uint64
	stops  map[uint64]func() bool // Nil once closed.
}

func newTimers(clock Clock) *timers {
	return &timers{clock: clock, closed: make(chan struct{}), stops: map[uint64]func() bool{}}
}

// after calls f once d has passed, unless the timers are closed by then.
func (t *timers) after(d time.Duration, f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stops == nil {
		return
	}
	t.lastID++
	id := t.lastID
	t.stops[id] = t.clock.AfterFunc(d, func() {
		if t.begin(id) {
			defer t.running.Done()
			f()
		}
	})
}

func (t *timers) begin(id uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stops == nil {
		return false
	}
	delete(t.stops, id)
	t.running.Add(1)
	return true
}

func (t *timers) isClosed() bool {
	select {
	case <-t.closed:
		return true
	default:
		return false
	}
}

// close cancels the calls that have not begun and waits for those that have.
func (t *timers) close() {
	t.mu.Lock()
	if t.stops != nil {
		close(t.closed)
	}
	for _, stop := range t.stops {
		stop()
	}
	t.stops = nil
	t.mu.Unlock()
	t.running.Wait()
}
