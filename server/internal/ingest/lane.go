package ingest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/channels"
	"github.com/sluice/sluice/internal/shardlog"
)

// maxPipeChannels is how many channels Snowflake allows a pipe.
const maxPipeChannels = 2000

var sectionBuffers = sync.Pool{New: func() any { return new([]byte) }}

// A lane is the rows of a log that belong to one channel. It adapts the log to
// channels.Source.
type lane struct {
	shard   *shard
	index   int // or letterLane
	name    string
	log     shardlog.Log
	channel *channels.Channel

	// Guarded by shard.mu.
	readable position // the last position known to be durable in log
	waits    place    // what another lane must commit before this one goes on
	skip     skip     // what the operator is giving up just now
	obstacle string   // why the channel cannot start
	stranded bool     // it cannot start for want of an answer from Snowflake

	// resume is where the last read ended. Only the channel's goroutine uses it.
	resume struct {
		after  position
		offset offset
	}
}

// A place is a position in a lane. The zero place is none.
type place struct {
	lane     int
	position position
}

// A skip is counted in the same record as the mark that passes its rows.
type skip struct {
	through position
	rows    uint64
}

// startLane makes the channel of a track, and runs it once ready returns. The
// caller holds mu.
func (s *shard) startLane(index int, log shardlog.Log, ready func(context.Context, *lane) error) (*lane, error) {
	m, g := &s.state.Meta, s.stream.gateway
	l := &lane{shard: s, index: index, log: log}
	pipe := channels.Pipe{Database: m.Pipe.Database, Schema: m.Pipe.Schema, Name: m.Pipe.Object}
	l.name = channelName(s.stream.name, s.log.ID(), m.Epoch, fmt.Sprint(index))
	if index == letterLane {
		pipe = channels.DefaultPipe(m.LetterTable.Database, m.LetterTable.Schema, m.LetterTable.Object)
		l.name = s.letterChannel
	}
	source := channels.Source{ID: s.log.ID(), Read: l.read, Save: l.save}
	if g.cluster != nil {
		source.Fence = s.log.Fence
	}
	if g.observer.Tracer != nil && index != letterLane {
		source.Trace = l.traceAppend
	}
	var err error
	if l.channel, err = g.client.NewChannel(pipe, l.name, source, s.state.track(index).Mark); err != nil {
		return nil, err
	}
	l.channel.Pause(m.Paused.Delivery)
	s.spawn(func(ctx context.Context) error {
		if ready != nil {
			if err := ready(ctx, l); err != nil {
				return err
			}
		}
		return l.channel.Run(ctx)
	})
	return l, nil
}

// allLanes returns the lanes of rows and that of letters. The caller holds mu.
func (s *shard) allLanes() []*lane {
	if s.letters.lane == nil {
		return s.lanes
	}
	return append(slices.Clip(s.lanes), s.letters.lane)
}

// channelName must give the same name in every version: Snowflake keeps a
// channel's position under it.
func channelName(stream, logID string, epoch int, lane string) string {
	const keptBytes = 64
	stream = strings.NewReplacer(".", "_", "-", "_").Replace(stream[:min(len(stream), keptBytes)])
	return fmt.Sprintf("SLUICE_%s_%s_%d_%s", strings.ToUpper(stream), logID, epoch, lane)
}

func (l *lane) save(ctx context.Context, mark channels.Mark) error {
	e := &event{Mark: &markEvent{Lane: l.index, Mark: mark}}
	return l.shard.insist(ctx, func(record func(*event) error) error {
		if l.skip.through != 0 && mark.Committed >= l.skip.through {
			e.Mark.Skipped, l.skip = l.skip.rows, skip{}
		}
		return record(e)
	})
}

// read yields the lane's chunks after a position.
func (l *lane) read(ctx context.Context, after position, yield func(channels.Chunk) bool) error {
	buf := sectionBuffers.Get().(*[]byte)
	defer sectionBuffers.Put(buf)
	return retryTrimmed(func() error {
		from, readable := l.bounds()
		if l.resume.after == after {
			from = max(from, l.resume.offset)
		}
		r := laneReader{lane: l, after: after, offset: from, buf: buf, yield: yield}
		err := r.run(ctx, readable)
		after = r.after
		l.resume.after, l.resume.offset = r.after, r.offset
		return err
	})
}

// retryTrimmed repeats a pass over the log that the keeper overtook. What was
// freed under it was committed, so the pass had no use for it.
func retryTrimmed(pass func() error) error {
	for {
		if err := pass(); !errors.Is(err, shardlog.ErrTrimmed) {
			return err
		}
	}
}

// bounds returns an offset at or before the lane's first uncommitted row, and
// the last position that a reader is sure to find.
func (l *lane) bounds() (offset, position) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.index == letterLane {
		return s.letters.cursor, l.readable
	}
	return s.state.Cursor, l.readable
}

// A laneReader is one pass over the log for one lane's chunks.
type laneReader struct {
	lane   *lane
	after  position // the last position yielded
	offset offset   // where a pass after that position should start
	buf    *[]byte
	yield  func(channels.Chunk) bool
	// looking says that the chunks are not to be sent, so none waits for its turn.
	looking bool

	head    placement
	stopped bool
}

func (r *laneReader) run(ctx context.Context, readable position) error {
	err := scan(ctx, r.lane.log, r.offset, func(reader shardlog.Reader, rec shardlog.Record) (bool, error) {
		r.offset = rec.Offset
		if isBatch(rec) && !rec.Lost {
			if err := r.visit(reader, rec); err != nil || r.stopped {
				return false, err
			}
		}
		r.offset++
		return true, nil
	})
	if err != nil || r.stopped {
		return err
	}
	return r.lane.noteGap(r.after, readable)
}

func (r *laneReader) visit(reader shardlog.Reader, rec shardlog.Record) error {
	h := &r.head
	if d := h.decodePlacement(rec); d.err != nil {
		return recordError(rec, d.err)
	}
	// The letters' log has one lane, which it calls 0.
	if h.rows == 0 || h.lane != max(r.lane.index, 0) || h.last() <= r.after {
		return nil
	}
	if err := r.lane.noteGap(r.after, h.first-1); err != nil {
		return err
	}
	if h.after != 0 && !r.looking && r.lane.mustWait(h) {
		r.stopped = true
		return nil
	}
	last := h.first - 1
	for i, sec := range h.sections {
		if sec.kind != sectionRows {
			continue
		}
		first := last + 1
		if last += position(sec.rows); last <= r.after {
			continue
		}
		var err error
		if *r.buf, err = h.readSection((*r.buf)[:0], reader, i); err != nil {
			return err
		}
		chunk := channels.Chunk{First: first, Last: last, Rows: sec.rows, Data: *r.buf, Zstd: sec.zstd, Size: sec.size, Version: h.version}
		if r.stopped = !r.yield(chunk); r.stopped {
			return nil
		}
		r.after = last
	}
	return nil
}

// mustWait reports whether the producer's earlier rows are still on their way
// through another channel. Those are earlier in the log, so lanes never wait
// in a circle.
func (l *lane) mustWait(h *placement) bool {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.track(h.afterLane).done() >= h.after {
		return false
	}
	l.waits = place{h.afterLane, h.after}
	s.appended.raise()
	return true
}

// noteGap counts the rows in (after, last], which the log no longer has, as
// given up. It does nothing if there are none.
func (l *lane) noteGap(after, last position) error {
	if last <= after {
		return nil
	}
	// Rows that were sent before they were lost may be in the table. The open will tell.
	if now := l.channel.Status(); now.State == channels.Opening && after < now.Mark.Reserved {
		return nil
	}
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if gaps := s.state.track(l.index).Gaps; len(gaps) > 0 {
		after = max(after, gaps[len(gaps)-1].Last)
	}
	if last <= after {
		return nil
	}
	s.stream.logger.Error("rows that a repair gave up are counted as dropped", "channel", l.name, "rows", uint64(last-after))
	return s.record(&event{Gap: &gapEvent{l.index, gap{after + 1, last}}})
}

// stuck reports whether the lane needs a person. The caller holds shard.mu.
func (l *lane) stuck() bool {
	state := l.channel.Status().State
	return l.obstacle != "" || state == channels.Blocked || state == channels.Halted
}
