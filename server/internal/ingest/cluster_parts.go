package ingest

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// What a node needs in order to put a stream together from the parts that it
// and the other nodes run.

// Names returns the names of all streams, in order.
func (g *Gateway) Names() (names []string) {
	for _, st := range g.all() {
		names = append(names, st.name)
	}
	return names
}

// Holding returns the route to a stream's first shard, and those of its shards
// that this node answers for, whether they are up or down.
func (g *Gateway) Holding(stream string) (first Route, shards []int, err error) {
	st, err := g.find(stream)
	if err != nil {
		return first, nil, err
	}
	for _, sl := range st.slots {
		if !sl.away.Load() {
			shards = append(shards, sl.index)
		}
	}
	return st.routeTo(0), shards, nil
}

// AwaitLetters gives the letters of this node's shards fair time to reach their table.
func (g *Gateway) AwaitLetters(ctx context.Context, stream string) error {
	_, err := g.withLetters(ctx, stream)
	return err
}

// Place is where a batch lies in its shard's log, on whichever node.
type Place struct {
	Route
	LogID  string
	Offset offset
	// Letter is at or after the last of the batch's dead letters, or 0 if it has none.
	Letter position
}

// Place returns where the batch was stored.
func (r Result) Place() Place {
	if s := r.shard; s != nil {
		return Place{s.stream.routeTo(s.index), s.log.ID(), r.offset, r.letter}
	}
	if r.place != nil {
		return *r.place
	}
	return Place{}
}

// At returns the result of a batch that another node has stored.
func (r Result) At(p Place) Result {
	r.place = &p
	return r
}

// AwaitPlace is AwaitCommit for a batch that any node may have stored.
func (g *Gateway) AwaitPlace(ctx context.Context, p Place) error {
	st, err := g.find(p.Stream)
	if err != nil {
		return err
	}
	if p.Shard >= len(st.slots) {
		return errUnknownStream(p.Stream)
	}
	s, err := st.slots[p.Shard].get()
	if err != nil {
		return err
	}
	if s.log.ID() != p.LogID {
		return refuse(NotFound, "log_replaced", "the log that held the batch was abandoned")
	}
	return s.awaitCommit(ctx, p.Offset, p.Letter)
}

// Usage returns the bytes that this node's logs hold, by stream.
func (g *Gateway) Usage() map[string]int64 {
	usage := map[string]int64{}
	for _, st := range g.all() {
		if bytes := st.usedHere(); bytes > 0 {
			usage[st.name] = bytes
		}
	}
	return usage
}

func (st *stream) usedHere() (bytes int64) {
	for _, s := range st.shards() {
		s.mu.Lock()
		bytes += s.accounted
		s.mu.Unlock()
	}
	return bytes
}

// NoteUsage charges the budget with the sum of the other nodes' Usage.
func (g *Gateway) NoteUsage(elsewhere map[string]int64) {
	for _, st := range g.all() {
		st.charge(elsewhere[st.name] - st.elsewhere.Swap(elsewhere[st.name]))
	}
}

const refusedAlarm = "Snowflake refused "

// alarmRefused brings the alarm about refused rows up to date.
func (s *StreamStatus) alarmRefused() {
	s.Alarms = slices.DeleteFunc(s.Alarms, func(alarm string) bool { return strings.HasPrefix(alarm, refusedAlarm) })
	if n := s.Rows.RefusedBySnowflake; n > 0 {
		s.Alarms = append(s.Alarms, fmt.Sprintf(refusedAlarm+"%d rows that were accepted here; see SELECT * FROM ERROR_TABLE(%s)", n, s.Table))
	}
}

// Merge adds the status of other shards of the same stream.
func (s *StreamStatus) Merge(o StreamStatus) {
	s.worsen(o.State, o.Cause, o.Remedy)
	s.IntakePaused, s.DeliveryPaused = s.IntakePaused || o.IntakePaused, s.DeliveryPaused || o.DeliveryPaused
	if len(o.Schema) > len(s.Schema) {
		s.Schema = o.Schema
	}
	s.Channels = append(s.Channels, o.Channels...)
	slices.SortStableFunc(s.Channels, func(a, b ChannelStatus) int { return a.Shard - b.Shard })
	s.Rows.add(o.Rows)
	for _, alarm := range o.Alarms {
		if !slices.Contains(s.Alarms, alarm) {
			s.Alarms = append(s.Alarms, alarm)
		}
	}
	s.alarmRefused()
	s.BufferBytes += o.BufferBytes
	s.OldestPendingSeconds = max(s.OldestPendingSeconds, o.OldestPendingSeconds)
	s.AcceptedBytes += o.AcceptedBytes
	s.Producers += o.Producers
}

// Merge adds what was done in other shards.
func (r *Replayed) Merge(o Replayed) {
	r.Replayed, r.Failed, r.Purged = r.Replayed+o.Replayed, r.Failed+o.Failed, r.Purged+o.Purged
	r.Errors = append(r.Errors, o.Errors[:min(len(o.Errors), maxListedErrors-len(r.Errors))]...)
}
