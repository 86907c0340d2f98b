package disk

import (
	"time"

	"github.com/sluice/sluice/internal/shardlog"
)

// A segment ends at an eighth of its log's size, within bounds. Space is freed
// a segment at a time, so this keeps trimming fine-grained under any budget,
// while a long backlog still takes few files.
const (
	segmentsPerLog  = 8
	minSegmentBytes = 64 << 10
	// segmentsPerBudget leaves a thousand logs a small part of the budget to waste.
	segmentsPerBudget = 8192
)

// writeLoop commits groups until the log is closed and drained, or fails.
func (l *diskLog) writeLoop() {
	defer close(l.stopped)
	for range l.wake {
		// Callers that are ready to run join this group instead of paying for
		// a sync of their own. On an idle machine this returns at once.
		l.store.opts.Gather(l.name)
		g, stop := l.take()
		if records := len(g.frames); records > 0 {
			started := time.Now()
			l.commit(g)
			l.mu.Lock()
			g.finish()
			l.mu.Unlock()
			time.Sleep(crowdPause(records, time.Since(started)))
		}
		if stop {
			return
		}
	}
}

// crowdPause is how long the writer rests after a group. On a fast disk, many
// senders of small batches would otherwise spend much of the CPU on syncs that
// each cover a few of them. A lone sender, even with a full window, never waits.
func crowdPause(records int, took time.Duration) time.Duration {
	const crowd, syncs, longest = 20, 5, 2 * time.Millisecond
	if records < crowd || took > longest {
		return 0
	}
	return min(syncs*took, longest)
}

// take fixes the next group, and reports whether it is the last.
func (l *diskLog) take() (g *group, stop bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued, l.inFlight, l.taken = l.inFlight, l.queued, l.last
	return l.inFlight, l.usable() != nil
}

// commit makes the group durable or fails the log. It fails it before giving
// up writing, or a trim could seal a segment that ends in a torn group.
func (l *diskLog) commit(g *group) {
	l.writing.lock()
	defer l.writing.unlock()
	l.store.writes.lock()
	defer l.store.writes.unlock()
	if l.Err() != nil {
		return
	}
	if err := l.writeGroup(g); err != nil {
		_ = l.fail("write", err) // Waiters find it in l.err.
	}
}

// writeGroup writes and syncs the group, in as many segments as it takes.
func (l *diskLog) writeGroup(g *group) error {
	o := &l.store.opts
	limit := min(max(l.Size()/segmentsPerLog, o.BudgetBytes/segmentsPerBudget, minSegmentBytes), o.SegmentBytes)
	var written int64
	for frames := g.frames; len(frames) > 0; {
		seg, start := l.end()
		if start >= limit {
			if err := l.roll(); err != nil {
				return err
			}
			continue
		}
		n, pos := 0, start
		for ; n < len(frames) && pos < limit; n++ {
			seg.seal(frames[n].header, pos, start)
			pos += frames[n].bytes
		}
		if err := l.writeAndSync(seg, g, start, written, pos-start, limit); err != nil {
			return err
		}
		l.publish(seg, frames[:n])
		frames, written = frames[n:], written+pos-start
	}
	return nil
}

// end returns the last segment and its durable size.
func (l *diskLog) end() (*segment, int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.active(), l.active().size
}

func (l *diskLog) writeAndSync(seg *segment, g *group, pos, skip, n, limit int64) error {
	f, err := l.store.files.borrow(seg)
	if err != nil {
		return err
	}
	defer l.store.files.giveBack(seg)
	if l.store.reserve.released.Load() {
		return errVolumeFull
	}
	l.vouched = false
	if err := l.padding.extend(f, pos, pos+n, limit, l.store.opts.padAfter); err != nil {
		return err
	}
	if err := g.writeTo(f, pos, skip, n); err != nil {
		return err
	}
	return f.Sync()
}

// publish shows synced frames to readers.
func (l *diskLog) publish(seg *segment, frames []queuedFrame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset := l.Durable()
	for _, f := range frames {
		offset++
		seg.note(place{offset, seg.size})
		seg.size += f.bytes
	}
	l.durable.Store(uint64(offset))
}

// roll starts a new segment. The caller holds writing.
func (l *diskLog) roll() error {
	seg, err := l.store.createSegment(l.dir, l.id, l.Durable()+1)
	if err != nil {
		return err
	}
	l.vouched, l.padding = false, padding{}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, seg)
	return nil
}

func (s *Store) createSegment(dir string, log uint64, base shardlog.Offset) (*segment, error) {
	salt, err := s.random()
	if err != nil {
		return nil, err
	}
	seg := newSegment(dir, segmentID{base: base, log: log, salt: salt})
	return seg, s.reserve.spend(func() error { return createEmpty(s.opts.FS, seg.path) })
}

// vouch ends a healthy log with a trailer, once the writer has stopped. Nothing
// depends on the trailer, so it is not synced and its failure is no error.
func (l *diskLog) vouch() {
	if l.vouched || l.Err() != nil {
		return
	}
	seg, pos := l.end()
	if f, err := l.store.files.borrow(seg); err == nil {
		if l.padding.end > pos {
			_ = f.Truncate(pos)
		}
		_, _ = f.WriteAt(seg.trailer(l.Durable()+1, pos), pos)
		l.store.files.giveBack(seg)
	}
}
