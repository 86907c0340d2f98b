package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/shardlog"
)

// keptStateBytes is the largest checkpoint that stays in memory.
const keptStateBytes = 64 << 10

var errForeign = errors.New("was not written by this version of Sluice")

// Log is one opening of a log. It lasts until another process opens the log, or
// Kafka fails to take a write in time.
type Log struct {
	store    *Store
	name     shardlog.Name
	birth    birth
	id       string
	opening  int64
	openedAt time.Time
	client   *kgo.Client // holds the transactional id
	records  partition
	notes    partition

	ctx     context.Context // ends at a failure, and once closed
	cancel  context.CancelFunc
	failed  chan struct{}
	queued  chan struct{} // wakes the writer
	trimmed chan struct{} // wakes the sweeper
	stopped chan struct{} // closed when the writer has returned
	sweeper sync.WaitGroup
	// noting is held while a checkpoint or a trim is written, so that notes are
	// stored in the order they took effect.
	noting chan struct{}

	durable atomic.Uint64
	size    atomic.Int64

	mu         sync.Mutex
	queue      []*entry
	last       shardlog.Offset // of the last record queued
	end        place           // behind the last durable record
	index      index
	checkpoint checkpoint
	advanced   chan struct{} // closed and replaced when end moves
	err        error
	closing    bool
}

type checkpoint struct {
	through shardlog.Offset
	at, end int64  // among the notes; both 0 if there is none
	state   []byte // nil if it is too large to keep
}

func newCheckpoint(l label, at int64, state []byte) checkpoint {
	c := checkpoint{through: l.offset, at: at, end: at + int64(l.pieces())}
	if len(state) <= keptStateBytes {
		c.state = append([]byte{}, state...)
	}
	return c
}

func raise(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// ID implements shardlog.Log.
func (l *Log) ID() string { return l.id }

// Durable implements shardlog.Log.
func (l *Log) Durable() shardlog.Offset { return shardlog.Offset(l.durable.Load()) }

// Size implements shardlog.Log. It counts one replica.
func (l *Log) Size() int64 { return l.size.Load() }

// Failed implements shardlog.Log.
func (l *Log) Failed() <-chan struct{} { return l.failed }

// Err implements shardlog.Log.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// fail ends the log, and returns why it has ended.
func (l *Log) fail(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() == nil {
		l.err = l.explain(err)
		close(l.failed)
		l.cancel()
	}
	return l.usable()
}

func (l *Log) explain(err error) error {
	switch {
	case errors.As(err, new(*shardlog.HaltError)):
		return err
	case errors.Is(err, errForeign):
		return errLost(l.birth, "cannot be read ("+err.Error()+")")
	case errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch):
		return fmt.Errorf("topic %s: another node has taken it over, or this one stood still for too long: %w", l.birth.Topic, err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("topic %s: Kafka has not answered in time", l.birth.Topic)
	}
	return fmt.Errorf("topic %s: %w", l.birth.Topic, err)
}

// usable is called under mu.
func (l *Log) usable() error {
	if l.err == nil && l.closing {
		return shardlog.ErrClosed
	}
	return l.err
}

func (l *Log) check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usable()
}

// Append implements shardlog.Log.
func (l *Log) Append(head []byte, body ...[]byte) (shardlog.Offset, error) {
	size := 0
	for _, part := range body {
		size += len(part)
	}
	if len(head) > shardlog.MaxHeadBytes || size > shardlog.MaxBodyBytes {
		return 0, fmt.Errorf("log %s: a head of %d bytes and a body of %d: %w", l.name, len(head), size, shardlog.ErrTooLarge)
	}
	e := newEntry(recordsPartition, kindRecord, head, body...)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil {
		return 0, err
	}
	l.last++
	e.offset = l.last
	l.size.Add(int64(e.bytes) + recordOverhead)
	l.queue = append(l.queue, e)
	raise(l.queued)
	return l.last, nil
}

// Sync implements shardlog.Log.
func (l *Log) Sync(ctx context.Context, through shardlog.Offset) error {
	for through > l.Durable() {
		l.mu.Lock()
		advanced, last, end, err := l.advanced, l.last, l.end, l.err
		l.mu.Unlock()
		switch {
		case through < end.offset:
			return nil
		case err != nil:
			return err
		case through > last:
			return fmt.Errorf("log %s: sync through record %d, but the last is %d", l.name, through, last)
		}
		select {
		case <-advanced:
		case <-l.failed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// write returns once the entries are durable.
func (l *Log) write(ctx context.Context, entries ...*entry) error {
	last := entries[len(entries)-1]
	last.written = make(chan struct{})
	l.mu.Lock()
	err := l.usable()
	if err == nil {
		l.queue = append(l.queue, entries...)
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	raise(l.queued)
	select {
	case <-last.written:
		return nil
	case <-l.failed:
		return l.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Fence implements shardlog.Log, by a write that Kafka takes only from the owner.
func (l *Log) Fence(ctx context.Context) error {
	return l.write(ctx, newEntry(recordsPartition, kindMarker, nil))
}

// note runs change in turn with other notes. A caller that gives up does not
// stop it, since what is in memory must follow what is stored.
func (l *Log) note(ctx context.Context, change func(context.Context) error) error {
	select {
	case l.noting <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-l.noting }()
		done <- change(context.WithoutCancel(ctx))
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Checkpoint implements shardlog.Log.
func (l *Log) Checkpoint(ctx context.Context, through shardlog.Offset, state []byte) error {
	if err := l.Sync(ctx, through); err != nil {
		return err
	}
	state = bytes.Clone(state)
	return l.note(ctx, func(ctx context.Context) error {
		l.mu.Lock()
		l.index = l.index.add(l.end, 0)
		head, earlier := append(l.index.encode(), l.id...), l.checkpoint.through
		l.mu.Unlock()
		if through < earlier {
			return fmt.Errorf("log %s: the checkpoint cannot move back from record %d to %d", l.name, earlier, through)
		}
		e := newEntry(notesPartition, kindCheckpoint, head, state)
		e.offset = through
		if err := l.write(ctx, e); err != nil {
			return err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.checkpoint = newCheckpoint(e.label, e.at(), state)
		raise(l.trimmed)
		return nil
	})
}

// LastCheckpoint implements shardlog.Log.
func (l *Log) LastCheckpoint(ctx context.Context) (shardlog.Offset, []byte, error) {
	var c checkpoint
	err := l.note(ctx, func(context.Context) error {
		l.mu.Lock()
		found, err := l.checkpoint, l.usable()
		l.mu.Unlock()
		if c = found; err != nil || c.end == 0 || c.state != nil {
			return err
		}
		return l.scanNotes(l.ctx, c.at, c.end, func(_ label, at int64, _, body []byte) {
			if at == c.at {
				c.state = body
			}
		})
	})
	if err != nil {
		return 0, nil, err
	}
	return c.through, bytes.Clone(c.state), nil
}

// Trim implements shardlog.Log. The trim is noted before Kafka is asked to
// delete anything, so that any other loss of records can be told from it.
func (l *Log) Trim(ctx context.Context, before shardlog.Offset) error {
	return l.note(ctx, func(ctx context.Context) error {
		l.mu.Lock()
		first, cut, err := l.index[0], l.index[l.index.floor(min(before, l.checkpoint.through+1))], l.usable()
		l.mu.Unlock()
		if err != nil || cut == first {
			return err
		}
		if err := l.write(ctx, newEntry(notesPartition, kindTrim, index{cut}.encode())); err != nil {
			return err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.index = l.index.from(cut)
		l.size.Add(first.bytes - cut.bytes)
		raise(l.trimmed)
		return nil
	})
}

// Close implements shardlog.Log.
func (l *Log) Close() error {
	l.mu.Lock()
	healthy := l.usable() == nil
	l.closing = true
	l.mu.Unlock()
	raise(l.queued)
	<-l.stopped
	l.cancel()
	l.sweeper.Wait()
	l.client.Close()
	l.store.forget(l)
	if healthy {
		return l.Err()
	}
	return nil
}
