package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/deadletter"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/plan"
	"github.com/sluice/sluice/server/internal/ledger"
	"github.com/sluice/sluice/server/internal/shard"
)

const (
	// codeSchemaRefused is that of a dead letter whose row is sound, but whose table would not change.
	codeSchemaRefused = "schema_refused"
	// codeSchemaPending is that of a letter of format version 1 whose row waits for its table.
	codeSchemaPending = "schema_pending"
)

// errUnready ends a run that has met a table which is not prepared, or must change. The task's parts say which.
var errUnready = errors.New("a table is not ready for the rows")

// A task is rows to be made into a frame: a batch, or dead letters to replay.
type task struct {
	stream *stream
	shard  *shard.Shard
	stamp  ledger.Stamp
	// digest is that of the settings under which the task must run, if it is set.
	digest  string
	batch   *intake.Batch
	letters []*replayedLetter
	// deduping and oversize say that the caller holds the semaphores of those names.
	deduping, oversize bool
	// keepAll makes a letter, with its original, of every row that is refused,
	// whatever the settings say. whole makes one of the batch, for that reason.
	keepAll bool
	whole   *wholeBatch
	// only is set if the task finishes the rows that were deferred for its one part.
	only *plan.Selection
	// delivered, if set, has the letters of those rows that Snowflake got before a restore.
	delivered *deadletter.Delivered
	// discoverOnly asks for the changes that the batch needs, and no frame.
	discoverOnly bool

	// heavy says that a run has met a row which needs much memory or time.
	heavy bool

	// These are set for each run.
	done     <-chan struct{} // closed when the caller has left
	settings *settings
	key      *deadletter.Key // nil unless letters are sealed
	// parts has one for each table that the rows are known to be for.
	parts []*part
	// solePart and soleParts hold the part of a stream without routes, which saves allocating it.
	solePart  part
	soleParts [1]*part

	// errors lists rows that the last run refused.
	errors []intake.RowError
}

// makeFrame encodes a task's rows, changing their tables first if they need it and the
// stream allows it. Where that takes long, a batch's rows for that table are deferred.
func (st *stream) makeFrame(ctx context.Context, t *task) (*shard.Frame, error) {
	for {
		if err := t.prepare(ctx); err != nil {
			return nil, err
		}
		frame, err := t.encode(ctx)
		switch {
		case errors.Is(err, errUnready):
			err = t.each(ctx, func(p *part) bool { return p.changes != nil || p.unfit != nil }, (*part).advance)
			if err = cmp.Or(t.shard.Err(), err); err != nil {
				return nil, err
			}
			continue
		case t.doubtsGuess(err):
			frame.Release()
			if !t.settings.Routed {
				return nil, t.parts[0].target.errNoTable(nil)
			}
			continue
		case t.recheck(ctx):
			frame.Release()
			continue
		case err == nil && frame.Deferring():
			err = t.addRequest(ctx, frame)
		}
		if err != nil {
			frame.Release()
			return nil, err
		}
		return frame, nil
	}
}

// prepare readies a task for a run under the current settings and schemas.
func (t *task) prepare(ctx context.Context) (err error) {
	st, s := t.stream, t.stream.settings()
	if t.settings != s {
		t.settings, t.parts = s, nil // What becomes of the rows depends on the settings.
	}
	switch {
	case !s.Served:
		return intake.ErrUnknownStream(st.name)
	case t.deduping != s.dedupes():
		return shard.ErrStale
	case t.whole != nil:
		t.parts = nil
	case !s.Routed && t.parts == nil:
		t.solePart = part{target: st.target(s.Target.Table), route: s.routes[0]}
		t.soleParts[0] = &t.solePart
		t.parts = t.soleParts[:]
	}
	if err := s.checkDigest(st.name, t.digest); err != nil {
		return err
	}
	if err := t.each(ctx, func(p *part) bool { return !p.prepareAtOnce(t) }, (*part).prepare); err != nil {
		return err
	}
	t.key = nil
	seals := s.sealsLetters || t.whole != nil && s.SealsAccepted()
	if t.batch == nil || !seals {
		return nil
	}
	if t.key, err = st.keys.SealingKey(ctx); err != nil {
		return st.errNoKey(ctx, err)
	}
	return nil
}

// each does work that may wait for the parts that need it, side by side, so that
// a batch waits for its slowest table and not for their sum.
func (t *task) each(ctx context.Context, needs func(*part) bool, work func(*part, context.Context, *task) error) error {
	var needy []*part
	for _, p := range t.parts {
		if needs(p) {
			needy = append(needy, p)
		}
	}
	switch len(needy) {
	case 0:
		return nil
	case 1:
		return work(needy[0], ctx, t)
	}
	var group errgroup.Group
	for _, p := range needy {
		group.Go(func() error { return work(p, ctx, t) })
	}
	return group.Wait()
}

// doubtsGuess reports whether the last run, which ended with err, refused rows for a table
// that has never been seen. The real one may well take them, so they are deferred unseen.
func (t *task) doubtsGuess(err error) (doubts bool) {
	if refusal, _ := errors.AsType[*intake.Error](err); err != nil && (refusal == nil || refusal.Class != intake.Rejected) {
		return false
	}
	for _, p := range t.parts {
		if p.schema != nil && p.from.guessed && p.refused != 0 {
			p.schema, doubts = nil, true
		}
	}
	return doubts
}

// recheck describes a table again before a field is refused as unknown, since someone
// may just have added it. It does so once for each, and reports whether a schema has changed.
func (t *task) recheck(ctx context.Context) bool {
	doubtful := func(p *part) bool { return p.unknownField && !p.deferred && !p.rechecked }
	if !slices.ContainsFunc(t.parts, doubtful) {
		return false
	}
	changed := errors.New("the schema has changed")
	return t.each(ctx, doubtful, func(p *part, ctx context.Context, t *task) error {
		p.rechecked = true
		if p.target.recheck(ctx, p.schema) {
			return changed
		}
		return nil
	}) != nil
}

func (st *stream) errNoKey(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	st.logger.Error("the key for dead letters cannot be read or stored", "error", err)
	return intake.ErrLogFailed(st.name)
}
