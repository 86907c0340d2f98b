package disk

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// diskLog implements shardlog.Log. Locks are taken in the order upkeep,
// writing, mu.
type diskLog struct {
	store  *Store
	name   shardlog.Name
	dir    string
	id     uint64
	idText string

	durable atomic.Uint64 // changes under mu
	size    atomic.Int64
	closed  atomic.Bool // changes under mu
	failed  chan struct{}
	wake    chan struct{} // has the writer look at the queue
	stopped chan struct{} // closed when the writer has returned
	closing atomic.Bool
	// released is closed once Close has finished, with closeErr as its result.
	released chan struct{}
	closeErr error

	upkeep     semaphore // held to checkpoint or trim; guards checkpoint
	checkpoint *checkpointFiles

	writing semaphore // held to change the last segment or add one; guards the next two
	vouched bool      // the last segment ends in a trailer
	padding padding

	mu       sync.Mutex
	segments []*segment      // never empty
	last     shardlog.Offset // of the last record queued
	taken    shardlog.Offset // of the last record that the writer has taken
	queued   *group          // the records after taken
	inFlight *group          // the writer's; others touch only done
	err      error
}

func newLog(s *Store, name shardlog.Name, ls listing, end tail, checkpoint *checkpointFiles) *diskLog {
	l := &diskLog{
		store:      s,
		name:       name,
		dir:        ls.dir,
		id:         ls.log,
		idText:     formatID(ls.log),
		failed:     make(chan struct{}),
		wake:       make(chan struct{}, 1),
		stopped:    make(chan struct{}),
		released:   make(chan struct{}),
		upkeep:     make(semaphore, 1),
		checkpoint: checkpoint,
		writing:    make(semaphore, 1),
		vouched:    end.vouched,
		segments:   ls.segments,
		last:       end.offset - 1,
		taken:      end.offset - 1,
		queued:     &group{},
		inFlight:   &group{},
	}
	l.durable.Store(uint64(l.last))
	l.active().size = end.pos
	for _, seg := range l.segments {
		l.size.Add(seg.size)
	}
	return l
}

func formatID(id uint64) string { return fmt.Sprintf("%016X", id) }

func (l *diskLog) ID() string               { return l.idText }
func (l *diskLog) Durable() shardlog.Offset { return shardlog.Offset(l.durable.Load()) }
func (l *diskLog) Size() int64              { return l.size.Load() }
func (l *diskLog) Failed() <-chan struct{}  { return l.failed }

// active returns the last segment. The caller holds mu.
func (l *diskLog) active() *segment { return l.segments[len(l.segments)-1] }

func (l *diskLog) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

func (l *diskLog) Fence(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usable()
}

// usable says why the log takes no more work. The caller holds mu.
func (l *diskLog) usable() error {
	if l.err == nil && l.closed.Load() {
		return shardlog.ErrClosed
	}
	return l.err
}

func (l *diskLog) Append(head []byte, body ...[]byte) (shardlog.Offset, error) {
	h := header{kind: kindRecord, headBytes: len(head), headCRC: checksum(head)}
	for _, part := range body {
		h.bodyBytes += len(part)
	}
	if h.headBytes > shardlog.MaxHeadBytes || h.bodyBytes > shardlog.MaxBodyBytes {
		return 0, fmt.Errorf("log %s: %w: its head has %d bytes and its body %d, and the limits are %d and %d",
			l.name, shardlog.ErrTooLarge, h.headBytes, h.bodyBytes, shardlog.MaxHeadBytes, shardlog.MaxBodyBytes)
	}
	for _, part := range body {
		h.bodyCRC = crc32.Update(h.bodyCRC, castagnoli, part)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil {
		return 0, err
	}
	if err := l.store.reserve.admit(); err != nil {
		return 0, err
	}
	if l.last == l.taken {
		l.wakeWriter()
	}
	l.last++
	h.offset = l.last
	l.queued.add(h, head, body)
	l.size.Add(h.frameBytes())
	return h.offset, nil
}

func (l *diskLog) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *diskLog) Sync(ctx context.Context, through shardlog.Offset) error {
	for through > l.Durable() {
		done, err := l.outcomeOf(through)
		if done == nil {
			return err
		}
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// outcomeOf returns a channel to wait on, or else the record's outcome.
func (l *diskLog) outcomeOf(offset shardlog.Offset) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case offset <= l.Durable():
		return nil, nil
	case l.err != nil:
		return nil, l.err
	case offset > l.last:
		return nil, fmt.Errorf("log %s: cannot sync record %d: the last is %d", l.name, offset, l.last)
	case offset <= l.taken:
		return l.inFlight.waitChannel(), nil
	}
	return l.queued.waitChannel(), nil
}

// fail ends the log, and returns its first failure.
func (l *diskLog) fail(op string, cause error) error {
	if vfs.IsFull(cause) {
		l.store.reserve.noteFull()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = fmt.Errorf("log %s: %s: %w", l.name, op, classify(cause))
		close(l.failed)
		l.wakeWriter()
	}
	return l.err
}

// Close returns the log's failure if that kept queued records from becoming
// durable.
func (l *diskLog) Close() error {
	if !l.closing.Swap(true) {
		l.closeErr = l.release()
		close(l.released)
	}
	<-l.released
	return l.closeErr
}

func (l *diskLog) release() error {
	l.mu.Lock()
	l.closed.Store(true)
	l.mu.Unlock()
	l.wakeWriter()
	<-l.stopped
	l.upkeep.lock()
	defer l.upkeep.unlock()
	l.vouch()

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		l.store.files.retire(seg)
	}
	if l.last > l.Durable() {
		return l.err
	}
	return nil
}
