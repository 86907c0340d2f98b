package shard

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/channels"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/server/internal/ledger"
)

// Status returns the shard's part of its stream's status. After an error its
// counts may include batches that never became durable.
func (s *Shard) Status(ctx context.Context) (status intake.StreamStatus, err error) {
	err = s.transact(ctx, func() error {
		status = s.status()
		return nil
	})
	return status, err
}

// Rows returns the shard's counts, even once it has ended.
func (s *Shard) Rows() intake.Rows {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Rows()
}

// Idle reports whether every record is committed.
func (s *Shard) Idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.FirstPending() > s.last
}

// status needs mu.
func (s *Shard) status() intake.StreamStatus {
	m := &s.state.Meta
	status := intake.StreamStatus{
		State: intake.StateActive, IntakePaused: m.Paused.Intake, DeliveryPaused: m.Paused.Delivery,
		Rows: s.state.Rows(), BufferBytes: s.charged, Producers: s.state.Sizes().Producers,
	}
	status.IdempotencyKeys, status.KeyWindowSeconds = s.state.Sizes().IdempotencyKeys, s.keyWindow().Seconds()
	if s.oldest != 0 {
		status.OldestPendingSeconds = time.Since(s.oldest.Time()).Seconds()
	}
	if m.Paused != (intake.Sides{}) {
		status.Worsen(intake.StatePaused, intake.CausePaused, "run `sluice stream resume "+s.ID().Stream+"`")
	}
	if m.Sealed {
		status.Worsen(intake.StatePaused, "the stream's removal has begun, and it takes no rows", "run `sluice stream remove "+s.ID().Stream+"` again")
	}
	if s.volumeFull {
		status.Worsen(intake.StateFull, "the disk is full", "free space, and keep buffer.max_disk below the disk's size")
	}
	for _, f := range s.feeds {
		status.Unverified = status.Unverified || f.table.Unverified()
		status.AcceptedBytes += f.table.Totals.Bytes
		status.RescuedValues += f.table.Totals.RescuedValues
		if f.parking.oldest != 0 {
			status.OldestPendingSeconds = max(status.OldestPendingSeconds, time.Since(f.parking.oldest.Time()).Seconds())
		}
		if f.used() && !f.nameless() {
			status.AddTable(f.status(), s.options.Settings().Routed)
		}
	}
	if err := s.letters.unprepared; err != nil && s.state.Letters.Rows().Pending > 0 {
		table.NoteTransient(&status, err, err.Error())
	}
	if c := s.letters.channel; c != nil {
		c.report(&status)
	}
	// Letters are pending from their acknowledgement, and get a channel only once copied.
	if letters := s.state.Letters.Rows(); s.letters.channel == nil && letters.Pending > 0 {
		status.Channels = append(status.Channels, intake.ChannelStatus{
			Name: s.channelName(ledger.LetterChannel), Shard: s.ID().Index, LogID: s.log.ID(), DeadLetters: true,
			State: string(channels.Opening), Mode: string(channels.Rows), Committed: letters.Committed, Pending: letters.Pending,
		})
	}
	return status
}

// status describes the table as if it were the stream's only one. The caller holds shard.mu.
func (f *Feed) status() intake.StreamStatus {
	status := intake.StreamStatus{Table: f.label, State: intake.StateActive, Rows: f.table.Rows()}
	if widening := f.table.Meta.Widening; len(widening) > 0 {
		status.Worsen(intake.StateWidening, fmt.Sprintf("column %s is being widened to %s", widening[0].Name, widening[0].Type),
			"none is needed; rows wait in the log until it is done")
	}
	f.reportDeferred(&status)
	f.reportUnreleased(&status)
	for _, c := range f.channels {
		c.report(&status)
	}
	return status
}

// blip is how long a channel's calls may fail before that is a trouble.
const blip = 2 * time.Second

var troubleOfFailure = map[channels.Failure]string{
	channels.Unreachable: intake.TroubleUnreachable, channels.LoginRefused: intake.TroubleLoginRefused,
	channels.Throttled: intake.TroubleThrottled, channels.Failing: intake.TroubleFailing,
}

// report needs shard.mu.
func (c *channel) report(status *intake.StreamStatus) {
	now := c.delivery.Status()
	// A paused channel does not try again, so its last failure may be long past.
	switch lasts := now.State != channels.Paused && (now.State == channels.Blocked || time.Since(now.FailingSince) >= blip); {
	case lasts && now.Failure != "":
		status.NoteSnowflakeTrouble(troubleOfFailure[now.Failure], now.Cause, now.FailingSince)
	case lasts && now.FailedOnce && now.State != channels.Blocked:
		status.NoteFailedAppend(now.Cause, now.FailingSince)
	}
	channel := c.status(now)
	status.Channels = append(status.Channels, channel)
	switch channels.State(channel.State) {
	case channels.Blocked:
		status.Worsen(intake.StateBlocked, channel.Cause, channel.Remedy)
	case channels.Halted:
		status.Worsen(intake.StateHalted, channel.Cause, channel.Remedy)
	}
}

// status needs shard.mu.
func (c *channel) status(now channels.Status) intake.ChannelStatus {
	s := c.shard
	rows := s.state.Progress(c.number).Rows()
	status := intake.ChannelStatus{
		Name: c.name, Shard: s.ID().Index, LogID: s.log.ID(), DeadLetters: c.number == ledger.LetterChannel,
		State: string(now.State), Cause: now.Cause, Remedy: now.Remedy, Committed: rows.Committed, Pending: rows.Pending,
		Mode: string(now.Mode), ModeReason: now.ModeReason, LoadedBytes: now.BytesLoaded,
		SentBytes: now.BytesSent + now.BytesLoaded, Throttled: now.Throttled, Errors: now.Errors,
	}
	if c.feed != nil {
		status.Table = c.feed.label
	}
	switch {
	case now.State == channels.Halted:
		status.Doubtful = uint64(now.Mark.Reserved - min(now.Mark.Committed, now.Mark.Reserved))
		status.Remedy = fmt.Sprintf("%s. Then run `sluice channel resolve %s %s --verify`, which looks; --resend and --skip settle only the doubtful rows, unseen",
			strings.TrimSuffix(now.Remedy, "."), s.ID().Stream, c.name)
	case status.DeadLetters && s.letters.misfit != nil:
		status.State, status.Cause, status.Remedy = string(channels.Blocked), s.letters.misfit.Error(), intake.CheckRemedy
	case status.DeadLetters && s.letters.refused() && rows.Pending > 0:
		status.State, status.Cause, status.Remedy = string(channels.Blocked), s.letters.unprepared.Error(), intake.CheckRemedy
	}
	return status
}
