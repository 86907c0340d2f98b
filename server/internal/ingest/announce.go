package ingest

import (
	"context"
	"time"

	"github.com/sluice/sluice/channels"
)

const (
	// announcePause lets a busy shard tell its channels of many batches at once.
	announcePause = 10 * time.Millisecond
	// observePause separates the assigner's looks at the load.
	observePause = 250 * time.Millisecond
)

// announce tells the channels what has become durable, and the assigner what
// the load is. It is the only goroutine that starts lanes.
func (s *shard) announce(ctx context.Context) error {
	var meter loadMeter
	var assigned []position
	for {
		select {
		case <-s.appended:
		case <-ctx.Done():
			return nil
		}
		var letters position
		err := s.update(ctx, func() error {
			assigned, letters = assigned[:0], s.state.Letters.Assigned
			for _, t := range s.state.Lanes {
				assigned = append(assigned, t.Assigned)
			}
			return nil
		})
		if err == nil {
			err = s.announceRows(assigned, &meter)
		}
		if err == nil {
			err = s.announceLetters(ctx, letters)
		}
		if err != nil {
			return err
		}
		s.moved.raise()
		sleep(ctx, announcePause)
	}
}

func (s *shard) announceRows(assigned []position, meter *loadMeter) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.lanes) < len(assigned) {
		l, err := s.startLane(len(s.lanes), s.log, nil)
		if err != nil {
			return err
		}
		s.lanes = append(s.lanes, l)
	}
	// A producer that has moved waits for a commit just as a caller may.
	hurry := s.hurrying()
	for _, l := range s.lanes {
		hurry = hurry || l.waits != place{}
	}
	rowBytes := s.meanRowBytes()
	for i, through := range assigned {
		s.lanes[i].notify(through, rowBytes, hurry)
	}
	if now := time.Now(); now.Sub(meter.observed) >= observePause {
		s.assigner.Observe(now, meter.measure(s, now, rowBytes))
	}
	return nil
}

func (s *shard) meanRowBytes() int {
	var rows uint64
	for _, t := range s.state.Lanes {
		rows += uint64(t.Assigned)
	}
	return int(s.state.Totals.Bytes / max(rows, 1))
}

// notify brings the channel up to date. The caller holds shard.mu.
func (l *lane) notify(readable position, rowBytes int, hurry bool) {
	done := l.shard.state.track(l.index).done()
	if known := max(l.readable, done); readable > known {
		rows := int(readable - known)
		l.channel.Notify(rows, rows*rowBytes)
	}
	l.readable = max(l.readable, readable)
	if hurry && done < l.readable {
		l.channel.Flush()
	}
}

// A loadMeter turns a shard's running totals into the assigner's input.
type loadMeter struct {
	observed           time.Time
	offered, throttled int64
}

func (m *loadMeter) measure(s *shard, now time.Time, rowBytes int) channels.Load {
	load := channels.Load{Bytes: s.offered - m.offered, Failing: s.state.Meta.Paused.Delivery}
	var throttled int64
	for _, l := range s.lanes {
		status := l.channel.Status()
		if sent := max(status.Sent, status.Mark.Committed); l.readable > sent {
			load.Backlog += int64(l.readable-sent) * int64(rowBytes)
		}
		throttled += status.Throttled
		load.Failing = load.Failing || status.Cause != ""
	}
	load.Throttled = throttled > m.throttled
	*m = loadMeter{now, s.offered, throttled}
	return load
}
