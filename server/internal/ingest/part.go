package ingest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/plan"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/server/internal/shard"
)

const (
	// maxChanges is how often one task may change a table while other batches keep getting in first.
	maxChanges = 64
	// catchUpWait is how long a batch waits for the deferred ones before it, while
	// those are being finished. Without that, a busy producer would be deferred for good.
	catchUpWait = time.Second
	// patienceBytes is how much of a stream's batches may wait in memory for their tables.
	// Any more are deferred at once, since that memory is shared with other streams.
	patienceBytes = 4 << 20
)

// A part is a task's rows for one table.
//
// A stream without routes refuses a batch whose table cannot be used, and tells the sender
// why. With routes that would hold up the other tables, so the part is deferred instead.
type part struct {
	target *target
	// route is the first that took a row to the table.
	route *route

	// feed is nil until the part is prepared, and if the stream may not write to the table.
	feed *shard.Feed
	// from is the table as it is known, and schema what the rows are checked against: that, or
	// for deferred rows what it is to become. schema is nil for rows that are deferred unseen.
	from, schema *compiledSchema
	// deferred says that the rows are to be stored as they came, and stalled that
	// the Feed already waits for the table.
	deferred, stalled bool
	// frozen, if set, is why rows that need a change to the table are refused, and refusal why all are.
	frozen, refusal *plan.Reason
	changed         int // how often the task has had the table changed
	rechecked       bool

	partRun
}

// partRun is what the last run found of a part.
type partRun struct {
	// replayedRows counts the accepted rows that were left out, since a replay had stored them before a restore.
	replayedRows int
	// changes is what the table needs first, and unfit why a route's settings do not suit it.
	changes      *plan.Changes
	unfit        error
	unknownField bool
	refused      refusedRows

	sink  plan.Sink
	met   bool // the run has counted rows for it
	lines int
	keys  []byte // the de-duplication keys of its lines, end to end
}

// refusedRows is a checksum of the places of a batch's refused rows.
type refusedRows uint64

func (r *refusedRows) add(row, part int) {
	const prime = 1099511628211
	*r = (*r*prime+refusedRows(row))*prime + refusedRows(part) + 1
}

func (t *task) producer() string {
	if t.batch == nil {
		return ""
	}
	return t.batch.Producer
}

// prepareAtOnce is prepare if that needs no waiting. Otherwise it returns false, and the part is not prepared.
func (p *part) prepareAtOnce(t *task) bool {
	if p.deferred || p.refusal != nil {
		return true
	}
	tg := p.target
	p.feed, p.schema = nil, nil
	feed, c := tg.feedOf(t.shard), tg.schema()
	if feed == nil || tg.wasQuiet() {
		return false
	}
	turn := feed.Turn(t.producer())
	waitsInVain := turn.Stalled && t.batch != nil
	switch {
	case turn.MustDefer && !waitsInVain:
		return false
	case c != nil && c.settings == t.settings && c.usable(tg):
		p.use(feed, c, turn)
	case waitsInVain && t.settings.Routed:
		p.use(feed, nil, turn)
	default:
		return false
	}
	return true
}

// prepare finds the schema for the rows, and whether they must be deferred.
func (p *part) prepare(ctx context.Context, t *task) error {
	tg := p.target
	tg.noteBatch(ctx)
	c, unusable := tg.awaitPlan(ctx)
	if unusable == nil && c.guessed && t.batch == nil {
		c, unusable = nil, tg.errNoTable(nil)
	}
	switch refusal, _ := errors.AsType[*intake.Error](unusable); {
	case t.stream.settings() != t.settings:
		return shard.ErrStale
	case errors.Is(unusable, errTooManyTables):
		p.refusal = table.ReasonTooManyTables
		return nil
	case unusable == nil && c.foreign:
		p.refusal = table.ReasonForeignTable
		return nil
	case unusable == nil:
	case refusal == nil || !t.settings.Routed:
		return unusable
	case t.batch == nil:
		p.refusal = &plan.Reason{Code: refusal.Code, Message: refusal.Message}
		return nil
	}
	feed, err := tg.attach(ctx, t.shard)
	if err != nil {
		return err
	}
	turn := feed.Turn(t.producer())
	switch {
	case !turn.MustDefer:
	case t.batch == nil && turn.Stalled && t.settings.Routed:
		p.refusal = &plan.Reason{Code: "table_unavailable", Message: fmt.Sprintf("earlier rows wait for table %s; replay once the stream's status shows it as active", tg.name)}
		return nil
	case t.batch == nil:
		// This comes before the run, in which a finisher could otherwise store the same keys.
		return &shard.HeldError{Feed: feed}
	case !turn.Stalled:
		_ = awaitTurn(ctx, feed, t.producer(), catchUpWait) // Failing that, the rows are deferred.
		turn = feed.Turn(t.producer())
	}
	p.use(feed, c, turn)
	return nil
}

// use makes the part a prepared one. c is nil if the table cannot be used just now.
func (p *part) use(feed *shard.Feed, c *compiledSchema, turn shard.Turn) {
	p.feed, p.from, p.schema, p.stalled = feed, c, c, turn.Stalled
	if turn.MustDefer || c == nil || c.guessed {
		p.deferRows()
	}
}

func (p *part) deferRows() {
	p.deferred = true
	if i := p.target.intended.Load(); i != nil && i.from == p.from && p.frozen == nil {
		p.schema = i.to
	}
}

// advance deals with what the last run found the table to need.
func (p *part) advance(ctx context.Context, t *task) error {
	tg := p.target
	p.changed++
	if p.deferred && p.unfit == nil {
		p.schema = p.schema.with(p.changes)
		p.unfit = p.schema.err
		if p.unfit == nil && (p.changed >= 2*maxChanges || len(p.schema.snapshot.Columns) == 0) {
			p.unfit = errSlow
		}
	}
	switch {
	case p.unfit == nil && p.deferred:
		return nil
	case p.unfit == nil:
		err := p.awaitChange(ctx, t)
		if err == nil && p.changed >= maxChanges {
			err = errSlow
		}
		return p.freeze(ctx, t, err)
	case !t.settings.Routed:
		return tg.errNoTable(p.unfit)
	case t.batch == nil:
		p.refusal = &plan.Reason{Code: "stream_misconfigured", Message: fmt.Sprintf("a route's settings do not fit table %s: %v", tg.name, p.unfit)}
	default:
		p.deferred, p.schema = true, nil
	}
	return nil
}

// awaitChange waits a little for a change, so that a sender usually learns how it ended.
func (p *part) awaitChange(ctx context.Context, t *task) error {
	tg := p.target
	if t.batch == nil {
		return tg.change(ctx, p.schema, p.changes, table.WidenWait)
	}
	if refusal := tg.growth.lastFailure().Current(); refusal != nil && (len(p.changes.Add) > 0 || p.schema.snapshot.Missing) {
		return refusal
	}
	// The parts wait side by side, and together count for the batch.
	size := int64(len(t.batch.Data) / len(t.parts))
	if p.stalled || !t.stream.patience.TryAcquire(size) {
		return errSlow
	}
	defer t.stream.patience.Release(size)
	return tg.change(ctx, p.schema, p.changes, t.settings.limits.SchemaWait)
}

// freeze decides what becomes of rows that need a change which has failed with
// err. At the next run they are refused or deferred, unless it returns an error
// for the whole task.
func (p *part) freeze(ctx context.Context, t *task, err error) error {
	tg := p.target
	later := table.IsTransient(err) || errors.Is(err, table.ErrWidening)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errTooManyTables):
		p.refusal = table.ReasonTooManyTables
	case t.batch != nil && (later || t.settings.Routed && (p.schema.snapshot.Missing || intake.IsRefusal(err))):
		p.deferRows()
	case errors.Is(err, table.ErrWidening) || intake.IsRefusal(err):
		return refuseWidening(t.stream.name, err)
	case p.schema.snapshot.Missing && t.settings.Routed:
		p.refusal = tg.changeRefused(err)
	case p.schema.snapshot.Missing:
		return tg.errNoTable(err)
	case later:
		return intake.Errorf(intake.Unavailable, "snowflake_unavailable", "the rows need a change to table %s, and Snowflake cannot be reached; try again later", tg.name)
	default:
		p.frozen = tg.changeRefused(err)
	}
	return nil
}

func (tg *target) changeRefused(err error) *plan.Reason {
	return &plan.Reason{Code: codeSchemaRefused, Message: fmt.Sprintf(
		"the row needs a change to table %s, which failed: %v. Make the change, or let the gateway's role own the table, then replay", tg.name, err)}
}
