package ingest

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"

	"github.com/sluice/sluice/internal/deadletter"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/plan"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/rowzstd"
	"github.com/sluice/sluice/internal/snowflake/snowpipe"
	"github.com/sluice/sluice/server/internal/ledger"
	"github.com/sluice/sluice/server/internal/shard"
)

// logTagDigits of the log's id begin each row's and letter's id.
const logTagDigits = 8

// errOversize says that a frame has grown far beyond the memory that its request
// has reserved. No caller of the Gateway sees it.
var errOversize = errors.New("the frame is oversized")

// An encoder is the scratch space for making one frame. Nothing waits while holding one.
type encoder struct {
	runner plan.Runner
	zstd   rowzstd.Encoder
	// outlets are reused from run to run. tableless is that of the rows that reach no table.
	outlets   []*outlet
	tableless plan.Output
	// letters holds lines for the dead-letter table until they fill a chunk.
	letters     []byte
	letterLines int

	encoding
}

// encoding is an encoder's state for one run of a task.
type encoding struct {
	*task
	frame    *shard.Frame
	idPrefix string
	// schemas is for the letters that are stored, and trialSchemas for those of deferred rows, which are only measured.
	schemas, trialSchemas *deadletter.Schemas
	// lineBytes is the size of the frame's lines before compression.
	lineBytes int
	// newKeys holds the de-duplication keys in the frame.
	newKeys map[ledger.Hash]struct{}
	// rejectsBatch says that a row was refused under on_bad_row: reject_batch.
	rejectsBatch bool

	usedOutlets  int
	scope        scope
	partsByTable map[schema.Name]*part
	unrouted     plan.Sink
	// unready says that a row was for a table that is not prepared.
	unready bool

	// replaying is the letter that is being run, and held has its lines until all of them are known to pass.
	replaying *replayedLetter
	held      []chunk
	heldBytes int
}

func newEncoder(context.Context) (*encoder, error) { return new(encoder), nil }

// encode runs a task until ctx ends. After errUnready, its parts say what their tables need first.
func (t *task) encode(ctx context.Context) (frame *shard.Frame, err error) {
	st := t.stream
	work := func(e *encoder) (err error) {
		frame, err = e.encode(t)
		return err
	}
	t.done = ctx.Done()
	if !t.heavy {
		err = st.encoders.runLight(ctx, st.turns, work)
		t.heavy = errors.Is(err, plan.ErrHeavyRow)
	}
	if t.heavy {
		err = st.encoders.runHeavy(ctx, st.turns, work)
	}
	if errors.Is(err, plan.ErrAbandoned) {
		err = ctx.Err()
	}
	return frame, err
}

// endsRun reports whether an error says nothing of the run's rows, and is for the caller to deal with.
func endsRun(err error) bool {
	return errors.Is(err, plan.ErrHeavyRow) || errors.Is(err, plan.ErrAbandoned) || errors.Is(err, errUnready) || errors.Is(err, errOversize)
}

func isSchemaChange(err error) bool { return errors.Is(err, plan.ErrSchemaChange) }

func (e *encoder) encode(t *task) (_ *shard.Frame, err error) {
	e.begin(t)
	defer e.end()
	switch {
	case t.whole != nil:
		err = e.encodeWhole()
	case t.batch != nil:
		err = e.encodeBatch()
	default:
		err = e.encodeLetters()
	}
	if err == nil {
		err = e.completeFrame()
	}
	if err != nil {
		e.frame.Release()
		return nil, err
	}
	return e.frame, nil
}

func (e *encoder) begin(t *task) {
	e.encoding = encoding{task: t, frame: shard.NewFrame(t.stamp), idPrefix: idPrefix(t.shard.LogID(), t.stamp.ID)}
	e.frame.Settings, t.errors = &t.settings.Settings, nil
	for _, p := range t.parts {
		p.partRun = partRun{}
	}
	if t.settings.dedupes() {
		e.newKeys = map[ledger.Hash]struct{}{}
	}
}

func (e *encoder) end() {
	const keptOutlets = 64
	e.outlets = e.outlets[:min(len(e.outlets), keptOutlets)]
	clear(e.outlets[len(e.outlets):cap(e.outlets)])
	for _, o := range e.outlets {
		o.part, o.route = nil, nil
	}
	e.encoding = encoding{}
	e.letters, e.letterLines = e.letters[:0], 0
	if cap(e.letters) > shard.MaxPooledBytes {
		e.letters = nil
	}
}

// completeFrame adds what is known only once every row has been read.
func (e *encoder) completeFrame() error {
	for _, p := range e.parts {
		switch {
		case !p.met && (e.settings.Routed || !p.deferred):
		case p.lines > 0 && len(p.schema.snapshot.Columns) == 0:
			p.changes, e.unready = &plan.Changes{}, true // Even a row with no values needs a table.
		case p.deferred:
			e.frame.Defer(p.index(), packDeferredRows(p))
		case p.schema != nil:
			e.frame.CheckedAgainst(p.feed, p.schema.snapshot)
			e.frame.AddKeys(p.index(), p.keys)
		}
	}
	if e.unready {
		return errUnready
	}
	if err := e.flushLetters(); err != nil {
		return err
	}
	if e.schemas != nil {
		e.frame.LetterSchemas = e.schemas.Written
	}
	e.frame.Finish()
	return nil
}

// idPrefix begins the ids of a batch's rows and letters. They sort by arrival within a log.
func idPrefix(logID string, id uint64) string {
	var number [8]byte
	var text [32]byte
	binary.BigEndian.PutUint64(number[:], id)
	prefix := append(append(text[:0], logID[:logTagDigits]...), '-')
	return string(append(hex.AppendEncode(prefix, number[1:]), '-'))
}

func (e *encoder) encodeBatch() error {
	b := e.batch
	in := plan.Batch{
		Spec: b.Format, Data: b.Data, Producer: cmp.Or(b.Producer, b.Sender), Sequence: b.Sequence, Headers: b.Headers,
		Now: e.stamp.Time.Time(), IDPrefix: e.idPrefix, LightOnly: !e.heavy, Done: e.done,
	}
	if err := e.run(in, scope{only: e.only}); endsRun(err) {
		return err
	} else if err != nil {
		return refusalOf(err)
	}
	e.count()
	if !e.rejectsBatch {
		return nil
	}
	refusal := intake.Errorf(intake.Rejected, "bad_rows",
		"%d of the batch's rows are bad, so none was stored; mend or remove the rows listed, and send it again", e.frame.Counts().Rejected)
	refusal.Errors = e.errors
	return refusal
}

// count adds the counts of the last run to the frame's.
func (e *encoder) count() {
	add := func(p *part, c plan.Counts) {
		e.frame.Part(p.index()).Counts.Add(intake.Counts{
			Accepted: uint32(c.Accepted), Rejected: uint32(c.Rejected), Filtered: uint32(c.Filtered), Deduplicated: uint32(c.Deduplicated),
		})
	}
	for _, p := range e.parts {
		p.sink.Counts.Accepted -= p.replayedRows
		p.sink.Counts.Deduplicated += p.replayedRows
		if p.sink.Counts != (plan.Counts{}) {
			add(p, p.sink.Counts)
			p.met = true
		}
	}
	if e.unrouted.Counts != (plan.Counts{}) {
		add(nil, e.unrouted.Counts)
	}
}

// refusalOf makes a refusal of whatever ended a run.
func refusalOf(err error) *intake.Error {
	if refusal, ok := errors.AsType[*intake.Error](err); ok {
		return refusal
	}
	return intake.ErrUnreadable(err)
}

// checkSize is checkFinishedSize, but for a letter that holds a whole batch, which cannot be refused.
func (e *encoder) checkSize(bytes int) error {
	if e.whole != nil {
		return nil
	}
	return e.settings.checkFinishedSize(bytes)
}

// checkFinishedSize refuses lines that come to more than limits.finished_bytes.
func (s *settings) checkFinishedSize(bytes int) error {
	if limit := s.limits.FinishedBytes; bytes > int(limit) {
		return intake.Errorf(intake.TooLarge, "finished_too_large", "the batch's rows and dead letters come to more than %s once finished; split it. "+
			"If its rows are being refused, send a few alone to see why", limit)
	}
	return nil
}

// addLines adds lines for a part's table, or with no part for the dead-letter table. Those of a deferred part are only measured.
func (e *encoder) addLines(p *part, lines []byte, count int) error {
	e.lineBytes += len(lines)
	if err := e.checkSize(e.lineBytes); err != nil || count == 0 {
		return err
	}
	frame := e.frame
	if p != nil {
		p.lines += count
	}
	if p != nil && p.deferred {
		frame = shard.NewFrame(e.stamp)
		defer frame.Release()
	}
	section := frame.AddLines(p.index(), count, lines, &e.zstd)
	if frame != e.frame {
		e.frame.Part(p.index()).Room += section.Stored
	}
	// Once stored, a chunk that fits no append would block its channel for good.
	if section.Stored > snowpipe.MaxWireBytes || section.Size > snowpipe.MaxPlainBytes {
		return intake.Errorf(intake.TooLarge, "finished_too_large", "once finished and compressed, a row or a dead letter does not fit the %d bytes "+
			"that Snowflake takes at once; shorten the largest row", snowpipe.MaxWireBytes)
	}
	if e.batch != nil && !e.oversize && e.frame.StoredBytes() > 2*len(e.batch.Data)+shard.ChunkBytes {
		return errOversize
	}
	return nil
}

// A wholeBatch is why a batch of so many rows, whose sender cannot be told, cannot be stored at all.
type wholeBatch struct {
	plan.Reason
	rows int
}

// encodeWhole makes one letter of a batch, or of its rows that were deferred for the task's part.
func (e *encoder) encodeWhole() error {
	r := plan.Refusal{Reason: e.whole.Reason, Original: e.batch.Data, Spec: e.batch.Format, Copy: new(plan.Copy)}
	var p *part
	if e.only != nil {
		p, r.Copy.Table = e.parts[0], e.only.Table
	}
	if p != nil && e.only.Rows != nil {
		r.Copy.Number = p.index() + 1 // Another table's rows may become a letter too.
	}
	e.frame.Part(p.index()).Counts.Rejected = uint32(e.whole.rows)
	return e.writeLetter(p, r)
}

// writeLetter makes a dead letter of a row that was for a part, or for no table.
func (e *encoder) writeLetter(p *part, r plan.Refusal) error {
	b, id := e.batch, e.shard.ID()
	if e.schemas == nil {
		e.schemas, e.trialSchemas = &deadletter.Schemas{Stored: e.shard.HasLetterSchema}, &deadletter.Schemas{Stored: e.shard.HasLetterSchema}
	}
	writer := deadletter.Writer{
		IDPrefix: e.idPrefix, File: b.Format.File, Stream: id.Stream, Shard: id.Index, ReceivedAt: e.stamp.Time.Time(),
		Producer: cmp.Or(b.Producer, b.Sender), Sequence: b.Sequence, Principal: b.Principal, Headers: b.Headers,
		KeepOriginal: e.settings.KeepsOriginals() || e.keepAll, Key: e.key, Schemas: e.schemas, Delivered: e.delivered,
	}
	if e.whole != nil {
		writer.BatchRows = e.whole.rows
	}
	if e.whole != nil && e.only != nil && e.only.Rows != nil {
		writer.Only = e.only
	}
	if p != nil && p.schema != nil {
		writer.Table = p.schema.snapshot.Table
	}
	if r.Copy == nil && p.index() != 0 {
		r.Copy = &plan.Copy{Table: p.target.name.String()}
	}
	if p != nil && p.deferred {
		writer.Schemas = e.trialSchemas
		var line []byte
		return writer.Write(r, &line, func() error {
			lines := line
			line = line[:0]
			return e.measureLetter(p, lines)
		})
	}
	return writer.Write(r, &e.letters, func() error {
		e.letterLines++
		if len(e.letters) < shard.ChunkBytes {
			return nil
		}
		return e.flushLetters()
	})
}

// measureLetter counts a line that a deferred row is expected to become.
func (e *encoder) measureLetter(p *part, line []byte) error {
	e.lineBytes += len(line)
	e.frame.Part(p.index()).Room += len(line)
	return e.checkSize(e.lineBytes)
}

func (e *encoder) flushLetters() error {
	err := e.addLines(nil, e.letters, e.letterLines)
	e.letters, e.letterLines = e.letters[:0], 0
	return err
}
