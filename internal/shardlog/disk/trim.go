package disk

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/shardlog"
)

// minTrimBytes is the least for which Trim ends the last segment early. A file
// takes a block anyway.
const minTrimBytes = 4 << 10

func (l *diskLog) Trim(ctx context.Context, before shardlog.Offset) error {
	if err := l.beginUpkeep(ctx); err != nil {
		return err
	}
	defer l.upkeep.unlock()
	before = min(before, l.checkpoint.through+1)
	if err := l.rollIfSpent(before); err != nil {
		return err
	}
	spent, first := l.segmentsBefore(before)
	if len(spent) == 0 {
		return nil
	}
	if err := l.moveStart(spent[0].base, first); err != nil {
		return l.fail("trim", err)
	}
	l.mu.Lock()
	l.segments = slices.Delete(l.segments, 0, len(spent))
	l.mu.Unlock()
	for _, seg := range spent {
		l.store.files.retire(seg)
		l.size.Add(-seg.size)
	}
	// These need no sync: recovery removes whatever lies before the start.
	for _, seg := range spent {
		if err := removeIfPresent(l.store.opts.FS, seg.path); err != nil {
			return l.fail("trim", err)
		}
	}
	l.store.reserve.refill()
	return nil
}

// rollIfSpent ends the last segment if all its records are to be freed.
func (l *diskLog) rollIfSpent(before shardlog.Offset) error {
	if before <= l.Durable() {
		return nil
	}
	l.writing.lock()
	defer l.writing.unlock()
	if err := l.Err(); err != nil {
		return err
	}
	if _, size := l.end(); before <= l.Durable() || size < min(minTrimBytes, l.store.opts.SegmentBytes) {
		return nil
	}
	if err := l.roll(); err != nil {
		return l.fail("trim", err)
	}
	return nil
}

// segmentsBefore returns the segments that hold only records below before, and
// the first record after them.
func (l *diskLog) segmentsBefore(before shardlog.Offset) ([]*segment, shardlog.Offset) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for n+1 < len(l.segments) && l.segments[n+1].base <= before {
		n++
	}
	return slices.Clone(l.segments[:n]), l.segments[n].base
}

func (l *diskLog) moveStart(from, to shardlog.Offset) error {
	fsys := l.store.opts.FS
	path := func(first shardlog.Offset) string { return filepath.Join(l.dir, start{first, l.id}.fileName()) }
	if err := l.store.reserve.spend(func() error { return fsys.Rename(path(from), path(to)) }); err != nil {
		return err
	}
	return fsys.SyncDir(l.dir)
}
