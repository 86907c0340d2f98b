package ingest

import (
	"crypto/subtle"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/plan"
	"github.com/sluice/sluice/server/internal/ledger"
	"github.com/sluice/sluice/server/internal/shard"
)

// An outlet takes what a plan makes of one route's rows for one table, and puts it in the encoder's frame.
type outlet struct {
	*encoder
	part  *part  // nil for the rows that reach no table
	route *route // nil for those, which go by the stream's own settings
	// keysSince is the time from which stored de-duplication keys count. salt sets the table's apart.
	keysSince ledger.Micros
	salt      ledger.Hash

	bound plan.Output // its methods, which are bound once, since that allocates
}

func (o *outlet) output() plan.Output {
	return plan.Output{ChunkBytes: shard.ChunkBytes, Chunk: o.addRows, Refuse: o.refuse, Keep: o.keep}
}

// outlet returns the Output for a route's rows for a part.
func (e *encoder) outlet(p *part, r *route) plan.Output {
	if e.usedOutlets == len(e.outlets) {
		o := &outlet{encoder: e}
		o.bound = o.output()
		e.outlets = append(e.outlets, o)
	}
	o := e.outlets[e.usedOutlets]
	e.usedOutlets++
	o.part, o.route, o.salt = p, r, ledger.Hash{}
	if r == nil || r.Dedupe == nil {
		return o.bound
	}
	// The window ends when the batch came, which for a deferred one may be long ago.
	came := min(e.stamp.Time, ledger.MicrosOf(time.Now()))
	o.keysSince = ledger.MicrosOf(came.Time().Add(-r.Dedupe.Window))
	if p.index() > 0 { // Keys are stored, and those of the stream's own table have always been bare.
		o.salt = p.target.keySalt
	}
	return o.bound
}

func (o *outlet) addRows(lines []byte, count int) error {
	if o.replaying != nil {
		o.held = append(o.held, chunk{part: o.part, lines: slices.Clone(lines), count: count})
		o.heldBytes += len(lines)
		return o.checkSize(o.heldBytes)
	}
	if o.delivered != nil {
		kept, replayed := o.delivered.WithoutReplayed(lines)
		lines, count = kept, count-replayed
		o.part.replayedRows += replayed
	}
	return o.addLines(o.part, lines, count)
}

// refuse lists a refused row of a batch, and makes a dead letter of it if its route keeps them.
func (o *outlet) refuse(r plan.Refusal) error {
	p, mode := o.part, o.settings.OnBadRow
	if o.route != nil {
		mode = o.route.OnBadRow
	}
	if p != nil {
		p.unknownField = p.unknownField || r.Code == plan.CodeUnknownField
		p.refused.add(r.Row, r.Part)
	}
	if o.replaying != nil {
		o.replaying.fail(r.Column, r.Code, r.Message)
		return nil
	}
	if len(o.errors) < intake.MaxListedErrors {
		o.errors = append(o.errors, intake.RowError{Row: r.Row, Column: r.Column, Code: r.Code, Message: r.Message})
	}
	switch {
	case o.keepAll || mode == config.BadRowDeadLetter:
		return o.writeLetter(p, r)
	case mode == config.BadRowRejectBatch:
		o.rejectsBatch = true
	default:
		o.frame.Part(p.index()).Dropped++
	}
	return nil
}

// keep reports whether a de-duplication key is new, and notes it in the part if so.
func (o *outlet) keep(key ledger.Hash) bool {
	subtle.XORBytes(key[:], key[:], o.salt[:])
	if _, repeated := o.newKeys[key]; repeated || o.shard.HasDedupeKey(key, o.keysSince) {
		return false
	}
	o.newKeys[key] = struct{}{}
	o.part.keys = append(o.part.keys, key[:]...)
	return true
}
