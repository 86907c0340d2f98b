package streaming

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/emulator/store"
)

const maxChannelsPerPipe = 2000

// pipe is one life of a pipe, with every channel that a call has opened on it.
type pipe struct {
	server *Server
	store.Pipe
	// epoch is later than the creation of every channel of the pipe's earlier lives,
	// so that created_on_ms tells them apart even on a clock that stands still.
	epoch time.Time

	mu          sync.Mutex // May be taken under a channel's lock, never the reverse.
	channels    map[string]*channel
	active      int
	lastCreated time.Time
}

func (s *Server) findPipe(name store.Name, role string, create bool) (*pipe, error) {
	s.pipesMu.Lock()
	defer s.pipesMu.Unlock()
	found, err := s.cfg.Store.FindPipe(name, role, create)
	if err != nil {
		return nil, err
	}
	old := s.pipes[name]
	if old != nil && old.ID == found.ID {
		return old, nil
	}
	saved, err := s.cfg.Store.Channels(found)
	if err != nil {
		return nil, err
	}
	p := &pipe{server: s, Pipe: found, channels: map[string]*channel{}, active: len(saved)}
	if old != nil {
		old.mu.Lock()
		p.epoch = latest(old.epoch, old.lastCreated).Add(time.Millisecond)
		old.mu.Unlock()
	}
	for _, state := range saved {
		// What was buffered before a restart is gone, so no writer may simply go on.
		ch := p.channel(state.Name)
		ch.state, ch.previous, ch.exists, ch.failure = state, state, true, codeMustReopen
	}
	s.pipes[name] = p
	return p, nil
}

func (s *Server) knownPipe(name store.Name) *pipe {
	s.pipesMu.Lock()
	defer s.pipesMu.Unlock()
	return s.pipes[name]
}

// channel returns the holder of a name, which need not be an existing channel.
func (p *pipe) channel(name string) *channel {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.channels[name] == nil {
		p.channels[name] = newChannel(p, name)
	}
	return p.channels[name]
}

// lock returns the named channel locked, or nil if it does not exist.
func (p *pipe) lock(name string) *channel {
	p.mu.Lock()
	ch := p.channels[name]
	p.mu.Unlock()
	if ch == nil {
		return nil
	}
	ch.mu.Lock()
	if !ch.alive() {
		ch.mu.Unlock()
		return nil
	}
	return ch
}

// each calls do with each channel locked in turn, in order of name.
func (p *pipe) each(do func(*channel)) {
	p.mu.Lock()
	channels := slices.Collect(maps.Values(p.channels))
	p.mu.Unlock()
	slices.SortFunc(channels, func(a, b *channel) int { return strings.Compare(a.name, b.name) })
	for _, ch := range channels {
		ch.mu.Lock()
		do(ch)
		ch.mu.Unlock()
	}
}

// expireIfFull frees the places of expired channels, which are otherwise erased only
// when a call names them.
func (p *pipe) expireIfFull() {
	p.mu.Lock()
	full := p.active >= maxChannelsPerPipe
	p.mu.Unlock()
	if full {
		p.each(func(ch *channel) { ch.alive() })
	}
}

// reserve takes one of the pipe's places for a channel created at the given time.
func (p *pipe) reserve(created time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.active >= maxChannelsPerPipe {
		return refuse(http.StatusBadRequest, codeLimit, "The pipe already has %d channels. Reuse or drop some.", maxChannelsPerPipe)
	}
	p.active++
	p.lastCreated = latest(p.lastCreated, created)
	return nil
}

func (p *pipe) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active--
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
