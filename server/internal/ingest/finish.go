package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/plan"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/wait"
	"github.com/sluice/sluice/server/internal/shard"
)

const (
	// maxFinishers is how many Feeds may have deferred batches in memory at once.
	maxFinishers = 2
	// pageBytes is about how much of them a finisher reads before it lets another go on.
	pageBytes = 8 << 20
	// lookAheadBytes is about how much of them is read to gather the columns for one ALTER.
	lookAheadBytes = 64 << 20
	// changeWait is how long a finisher waits for a change before it reports a delay.
	changeWait = table.WidenWait
	// codeSettingsChanged is that of a batch whose own settings are no longer in force, and cannot be used.
	codeSettingsChanged = "settings_changed"
)

// A finisher makes the lines of one Feed's deferred batches, in order, and has the
// table changed for them. It holds no batch in memory while it waits for Snowflake.
type finisher struct {
	target *target
	feed   *shard.Feed

	// frozen is why the first batch's rows that need a change are refused, under frozenFor.
	frozen    *plan.Reason
	frozenFor *compiledSchema
	// refusal, if set, is why the table gets none of the rows, under refusalFor.
	refusal    *plan.Reason
	refusalFor *settings
	// delivered has what findDelivered found of each batch, by the prefix of its ids, and is nil until then.
	// foundRows says that the table was searched, and not only the dead letters.
	delivered map[string]*deliveredBatch
	foundRows bool
	answered  answeredSchema
}

func (f *finisher) run(ctx context.Context) {
	delays := wait.Doubling(100*time.Millisecond, maintenancePause)
	var reported string
	for f.feed.AwaitDeferred(ctx) == nil {
		err := f.step(ctx)
		switch _, held := errors.AsType[*shard.HeldError](err); {
		case ctx.Err() != nil:
			return
		case err == nil || errors.Is(err, shard.ErrStale):
			delays.Reset()
			continue
		case errors.Is(err, table.ErrWidening) || held:
			f.feed.NoteStalled(true, nil)
		default:
			f.feed.NoteStalled(true, err)
			if err.Error() != reported {
				reported = err.Error()
				f.target.stream.logger.Warn("rows wait in the log for their table", "table", f.target.name.String(), "error", err)
			}
		}
		wait.Sleep(ctx, delays.NextBackOff())
	}
}

// step finishes some batches, or gets the change that the first one needs.
func (f *finisher) step(ctx context.Context) error {
	tg, s := f.target, f.target.stream.settings()
	c, err := f.awaitTable(ctx, s)
	if err == nil {
		err = f.findDelivered(ctx, c != nil)
	}
	var changes *plan.Changes
	if err == nil {
		changes, err = f.finishPage(ctx, s, c)
	}
	if changes != nil && err == nil {
		f.feed.NoteStalled(true, nil)
		err = tg.change(ctx, c, changes, changeWait)
	}
	switch {
	case errors.Is(err, errTooManyTables):
		f.refusal, f.refusalFor = table.ReasonTooManyTables, s
		return nil
	case f.feed.Shard().Err() != nil:
		return f.feed.Shard().Err()
	case changes == nil, err == nil, table.IsTransient(err), errors.Is(err, table.ErrWidening), intake.IsRefusal(err), c.snapshot.Missing:
		return err
	}
	f.frozen, f.frozenFor = tg.changeRefused(err), c
	return nil
}

// awaitTable returns the table's real schema, once the Feed can take lines. It returns
// nil if the table gets none of the rows, which then become dead letters.
func (f *finisher) awaitTable(ctx context.Context, s *settings) (*compiledSchema, error) {
	tg := f.target
	if !s.Served {
		return nil, errors.New("the stream has left the configuration, and its settings are needed to finish them; declare it again")
	}
	if f.refusalFor != s {
		f.refusal = nil
	}
	if f.feed.Round().Held() || tg.schema() == nil {
		f.feed.NoteStalled(true, nil)
	}
	if err := table.AwaitRelease(ctx, f.feed); err != nil || f.refusal != nil || !s.mayReach(tg.name) {
		return nil, err
	}
	if tg.schema() == nil {
		if err := tg.awaitRefresh(ctx, changeWait); tg.schema() == nil {
			return nil, cmp.Or(err, table.ErrWidening)
		}
	}
	switch c, err := tg.awaitPlan(ctx); {
	case err != nil:
		return nil, err
	case c.guessed:
		return nil, errSlow
	case c.settings != s:
		return nil, shard.ErrStale
	case c.foreign:
		f.refusal, f.refusalFor = table.ReasonForeignTable, nil // It is looked into again at the next step.
		return nil, nil
	default:
		return c, nil
	}
}

// finishPage stops at a batch that needs a change, and returns the change.
func (f *finisher) finishPage(ctx context.Context, s *settings, c *compiledSchema) (changes *plan.Changes, err error) {
	finishers := f.target.stream.finishers
	if err := finishers.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer finishers.Release(1)
	size := 0
	err = f.feed.ReadDeferred(ctx, func(d *shard.DeferredBatch) (more bool, err error) {
		var stored int
		stored, changes, err = f.finish(ctx, s, c, d)
		size += stored + len(d.Request)
		return changes == nil && size < pageBytes, err
	})
	if err == nil && changes != nil && len(changes.Add) > 0 {
		changes.Add, err = f.lookAhead(ctx, c, changes.Add)
	}
	if err = cmp.Or(f.feed.Shard().Sync(ctx), err); err != nil {
		return nil, err
	}
	return changes, nil
}

// newTask returns the task of making a deferred batch's lines for the table, and the rows that its sender was told of.
func (f *finisher) newTask(ctx context.Context, s *settings, c *compiledSchema, d *shard.DeferredBatch) (*task, refusedRows, error) {
	st := f.target.stream
	batch, request, err := st.unpackRequest(ctx, d)
	if err != nil {
		return nil, 0, err
	}
	rows, err := unpackDeferredRows(d)
	if err != nil {
		return nil, 0, err
	}
	if request.Digest != s.digest && st.placement.Shared() {
		// This node's settings may be the old ones of a rollout, which lack the batch's routes.
		if err := st.placement.CheckDigest(ctx, st.name, s.digest); err != nil {
			return nil, 0, table.TransientError("the nodes do not agree on the stream's settings yet")
		}
	}
	p := &part{target: f.target, feed: f.feed, refusal: f.refusal}
	if c != nil && f.frozenFor == c {
		p.frozen = f.frozen
	}
	if request.Digest != s.digest && request.Settings != nil {
		if s, c, err = f.asAnswered(s, c, &request, rows.Columns); err != nil {
			return nil, 0, err
		}
	}
	p.route, p.from, p.schema = s.routes[0], c, c
	t := &task{stream: st, shard: f.feed.Shard(), stamp: d.Stamp, batch: batch, settings: s, parts: []*part{p}, only: &rows.Selection, oversize: true}
	if s.sealsLetters {
		t.key, err = st.keys.SealingKey(ctx)
	}
	return t, rows.Refused, err
}

// finish stores a batch's lines and returns their size, or returns the changes that they need first.
func (f *finisher) finish(ctx context.Context, s *settings, c *compiledSchema, d *shard.DeferredBatch) (int, *plan.Changes, error) {
	if d.Request == nil {
		lost := shard.NewFrame(d.Stamp)
		defer lost.Release()
		part := lost.Part(f.feed.Index())
		part.Dropped, part.Counts.Rejected = d.Part.Counts.Total(), d.Part.Counts.Total()
		return 0, nil, f.feed.Finish(d, lost)
	}
	t, answered, err := f.newTask(ctx, s, c, d)
	if err != nil {
		return 0, nil, err
	}
	p, prefix := t.parts[0], idPrefix(t.shard.LogID(), d.ID)
	delivered := f.delivered[prefix]
	if delivered != nil {
		t.delivered = &delivered.letters
	}
	frame, err := t.encodeDeferred(ctx)
	defer func() { frame.Release() }()
	switch {
	case p.unfit != nil && t.settings != s:
		err = intake.Errorf(intake.Rejected, codeSettingsChanged, "the settings of that time cannot be used (%v); a replay goes by today's, so check their masks first", p.unfit)
	case p.unfit != nil:
		return 0, nil, f.target.errMisconfigured(p.unfit)
	case errors.Is(err, errUnready):
		return 0, cmp.Or(p.changes, new(plan.Changes)), nil
	}
	// The sender was told of the rows that were refused then. It takes all others to be stored.
	unannounced := p.refused != answered && p.refused != 0
	if err == nil && unannounced && (frame.Part(p.index()).Dropped > 0 || !t.settings.KeepsOriginals()) || unannounced && t.settings.Routed && intake.HasCode(err, "bad_rows") {
		frame.Release()
		frame, err = f.keepAll(ctx, t)
	}
	if err == nil && delivered != nil {
		err = frame.PassDelivered(delivered.rows)
	}
	store := func() error {
		frame.Settings = &s.Settings // The shard goes by those in force, even if the rows did not.
		return f.feed.Finish(d, frame)
	}
	if err == nil {
		err = store()
	}
	if reason, final := finalRefusal(err, "this letter is a whole batch, which was acknowledged while its table was being changed"); final {
		frame.Release()
		t.whole = &wholeBatch{Reason: reason, rows: max(1, int(d.Part.Counts.Total()))}
		if frame, err = f.keepAll(ctx, t); err == nil {
			err = store()
		}
	}
	if err != nil {
		return 0, nil, err
	}
	delete(f.delivered, prefix)
	f.frozen, f.frozenFor = nil, nil
	f.feed.NoteStalled(false, nil)
	return frame.StoredBytes(), nil, nil
}

// encodeDeferred is encode for a finisher's task, whose schema may have no plan.
func (t *task) encodeDeferred(ctx context.Context) (*shard.Frame, error) {
	if p := t.parts[0]; p.schema != nil && p.schema.err != nil {
		p.unfit = p.schema.err
		return nil, errUnready
	}
	return t.encode(ctx)
}

// keepAll runs a task again, so that its letters keep every row that is not stored.
func (f *finisher) keepAll(ctx context.Context, t *task) (_ *shard.Frame, err error) {
	t.keepAll = true
	if t.settings.SealsAccepted() {
		if t.key, err = t.stream.sealingKey(ctx); err != nil {
			return nil, err
		}
	}
	return t.encode(ctx)
}

// finalRefusal reports whether an error would have refused a batch for good, had its sender still been there.
// why opens the reason's message.
func finalRefusal(err error, why string) (plan.Reason, bool) {
	refusal, ok := errors.AsType[*intake.Error](err)
	if !ok || refusal.Retryable() {
		return plan.Reason{}, false
	}
	reason := plan.Reason{Code: refusal.Code, Message: refusal.Message}
	if len(refusal.Errors) > 0 {
		reason = plan.Reason{Code: refusal.Errors[0].Code, Message: refusal.Errors[0].Message}
	}
	reason.Message = why + ": " + reason.Message
	return reason, true
}

// lookAhead returns the columns that the waiting batches need added, so that one
// statement adds them all. first is those that the first batch needs.
func (f *finisher) lookAhead(ctx context.Context, c *compiledSchema, first []schema.Column) ([]schema.Column, error) {
	intended, size := c.with(&plan.Changes{Add: first}), 0
	err := f.feed.ReadDeferred(ctx, func(d *shard.DeferredBatch) (bool, error) {
		t, _, err := f.newTask(ctx, c.settings, intended, d)
		if err != nil || intended.err != nil {
			return false, nil // Its turn will tell what is wrong.
		}
		size += len(t.batch.Data)
		t.discoverOnly = true
		_, _ = t.encodeDeferred(ctx) // The same goes for this.
		if changes := t.parts[0].changes; changes != nil && len(changes.Add)+len(changes.Widen) > 0 {
			intended = intended.with(changes)
		}
		return size < lookAheadBytes, nil
	})
	added := c.snapshot.Lacks(intended.snapshot.Columns)
	// A column that exists may only need its field recorded.
	return slices.Concat(added, (schema.Table{Columns: added}).Lacks(first)), err
}
