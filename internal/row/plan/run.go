package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/sluice/sluice/internal/row/cast"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/decode"
	"github.com/sluice/sluice/internal/row/transform"
)

// keptBytes bounds the buffer of lines that a Runner keeps between batches.
const keptBytes = 2 << 20

// Runner runs batches, one at a time, and keeps its scratch space between them. The zero Runner is ready
// to use.
type Runner struct {
	decoders  decode.Decoders
	evaluator transform.Evaluator
	caster    cast.Caster
	binding   binding
	strips    strips
	stamps    stamps
	key       rowKey
	lines     []byte
	wants     []want // the changes that the current row needs
	scratch   []byte
	metadata  metadata
	scout     *Runner   // see dateOrder
	branches  []*Runner // for the tables of a run with routes

	job
}

// job is the state of one Run or Discover.
type job struct {
	plan       *Plan
	batch      Batch
	out        Output
	survey     *survey // set by Discover, for which nothing is written or counted
	decoder    format.Decoder
	read       *format.Row // the input row
	original   []byte      // of the input row, once a refusal has needed it
	letterSpec format.Spec // of original
	number     int         // of the input row
	counts     Counts
	waiting    int     // rows in lines
	branch     *branch // set if a run with routes hands the rows over one by one

	addsMetadata bool   // rows get the column of their record's metadata
	listedTable  string // the last source table that was found in Debezium.Tables

	dates         *format.FileShape  // what the dates of the batch and its file show; nil until a date needs it
	orders        []format.DateOrder // the same by column
	noted         *format.DateOrders // set only in the run that gathers them
	contradiction *format.Error      // about the first date whose day and month could not be read
	ambiguous     bool               // some date was read in an assumed order, and would be another day in the other

	markInDoubt *format.Error // about the first number of a table that may have either decimal mark
}

// Run turns a batch into lines, refusals and counts. Its error is a callback's own, a *format.Error if the
// batch is unreadable, ErrSchemaChange, ErrHeavyRow or ErrAbandoned.
func (r *Runner) Run(p *Plan, b Batch, out Output) (Counts, error) {
	r.job = job{plan: p, batch: b, out: out}
	defer r.release()
	if err := r.walk(); err != nil {
		return Counts{}, err
	}
	if err := r.flush(len(r.lines)); err != nil {
		return Counts{}, err
	}
	return r.counts, nil
}

// Discover returns the changes with which the table holds every value of the batch exactly. Rows that would
// be refused in any case ask for none. Once they are applied, Run no longer returns ErrSchemaChange for it.
func (r *Runner) Discover(p *Plan, b Batch) (Changes, error) {
	r.job = job{plan: p, batch: b, survey: &survey{byName: map[string]*change{}}}
	defer r.release()
	if err := r.walk(); err != nil {
		return Changes{}, err
	}
	return p.withOwner(r.survey.changes()), nil
}

// release lets go of the batch, so that an idle Runner holds only its own buffers.
func (r *Runner) release() {
	if r.decoder != nil {
		r.decoder.Release()
	}
	if cap(r.lines) > keptBytes {
		r.lines, r.scratch, r.key, r.caster.Arena = nil, nil, rowKey{}, format.Arena{}
	}
	if cap(r.binding.newFields) > format.KeptFields {
		r.binding.newFields = nil
	}
	r.strips.release()
	r.evaluator.Release()
	r.metadata.release()
	clear(r.wants[:cap(r.wants)])
	r.job = job{}
}

// open readies the decoder. extracted says that the rows have been taken out of their first batch.
func (r *Runner) open(extracted bool) (err error) {
	options := r.plan.options.Format
	if extracted || r.batch.Origin != nil {
		options.RowsAt = ""
	}
	if r.decodesLightly() {
		options.MaxRowBytes = lightRowBytes
	}
	if r.decoder, err = r.decoders.OpenChanges(r.batch.Data, r.batch.Spec, options, r.plan.changes); err != nil {
		return r.unreadable(err)
	}
	return nil
}

// prepare readies the Runner for the first row.
func (r *Runner) prepare() {
	r.caster.Settings, r.binding.shape, r.lines = r.plan.settings, 0, r.lines[:0]
	r.stamps.prepare(r.plan, &r.batch)
	r.resetEvaluator(r.plan.program)
	r.prepareMetadata()
}

func (r *Runner) walk() error {
	if err := r.open(false); err != nil {
		return err
	}
	r.prepare()
	err := r.walkBlocks()
	for err == nil {
		err = r.walkRows(math.MaxInt)
	}
	if errors.Is(err, errNoMoreRows) {
		return r.finish()
	}
	return err
}

// errNoMoreRows stands for the decoder's io.EOF, which a callback's own error must not be taken for.
var errNoMoreRows = errors.New("the batch has no more rows")

// endOfRows returns what ends a walk whose decoder has returned err.
func (r *Runner) endOfRows(err error) error {
	if errors.Is(err, io.EOF) {
		return errNoMoreRows
	}
	return r.unreadable(err)
}

// walkRows reads so many rows one by one, and gives each its fate.
func (r *Runner) walkRows(count int) error {
	for range count {
		row, err := r.decoder.Next()
		if err != nil {
			return r.endOfRows(err)
		}
		if r.abandoned() {
			return ErrAbandoned
		}
		r.original = nil
		if r.number = row.Number; r.batch.Origin != nil {
			r.number, row = r.batch.Origin.Row, r.batch.Origin.restore(row)
		}
		switch r.read = row; {
		case r.batch.Spec.File.IsStored(format.AllCopies, row.Number):
			r.counts.Deduplicated++
		case row.Fault != nil && r.mayBeHeavy(row.Fault):
			err = ErrHeavyRow
		case row.Fault != nil:
			err = r.refuseUnread(*row.Fault)
		case row.Skip:
			r.counts.Filtered++
		default:
			err = r.input(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// emit gives one finished row its fate. part is as in Refusal.
func (r *Runner) emit(row *format.Row, part int) error {
	start := len(r.lines)
	if r.addsMetadata {
		row = r.withMetadata(row)
	}
	if r.noted != nil {
		r.noteDateOrders(row)
		return nil
	}
	var fault *format.Fault
	if from := &r.read.Provenance; from.Table == nil && !from.OneOfSeveral && r.plan.provenance.typeName == noColumn {
		fault = r.fit(row)
	} else {
		fault = r.fitWithProvenance(row)
	}
	if fault == nil && len(r.wants) == 0 && r.survey == nil && r.isNew() {
		return r.accept(start)
	}
	r.lines = r.lines[:start]
	switch {
	case fault != nil:
		return r.refuse(fault, part)
	case r.survey != nil:
		r.survey.note(r)
	case len(r.wants) == 0:
		r.counts.Deduplicated++
	case r.batch.Frozen == nil:
		return ErrSchemaChange
	default:
		return r.refuse(&format.Fault{Field: r.wants[0].label(), Code: r.batch.Frozen.Code, Message: r.batch.Frozen.Message}, part)
	}
	return nil
}

func (r *Runner) isNew() bool {
	return r.plan.keyParts == 0 || r.out.Keep == nil || r.out.Keep(r.key.sum())
}

// accept closes the line that fit began at start.
func (r *Runner) accept(start int) error {
	r.counts.Accepted++
	r.lines = r.stamps.appendTo(r.lines, r.plan, r.binding.unstamped, r.counts.place(), r.number)
	if len(r.lines) == start {
		r.lines = append(r.lines, '{')
	}
	r.lines[start] = '{' // in place of the first comma
	r.lines = append(r.lines, '}', '\n')
	if r.out.ChunkBytes > 0 && len(r.lines) > r.out.ChunkBytes {
		if err := r.flush(start); err != nil {
			return err
		}
	}
	r.waiting++
	return nil
}

// flush hands over the waiting rows, which end at end.
func (r *Runner) flush(end int) error {
	if r.waiting == 0 {
		return nil
	}
	err := r.out.Chunk(r.lines[:end:end], r.waiting)
	r.lines, r.waiting = r.lines[:copy(r.lines, r.lines[end:])], 0
	return err
}

// refuseUnread refuses a row that the decoder could not read. Like any other refusal it names the column,
// if the field at fault leads straight to one.
func (r *Runner) refuseUnread(fault format.Fault) error {
	if fault.Field != "" && r.plan.program == nil {
		var scratch []byte
		if i := r.plan.find([]byte(fault.Field), &scratch); i >= 0 {
			fault.Field = r.plan.columns[i].Name
		}
	}
	return r.refuse(&fault, 0)
}

func (r *Runner) refuse(fault *format.Fault, part int) error {
	if fault.Code == cast.CodeDateFormat && r.contradiction == nil {
		r.contradiction = &format.Error{Row: r.number, Code: fault.Code, Message: fmt.Sprintf(
			"%s %s. No row of the batch was taken, since its other dates might be misread", cmp.Or(fault.Field, "a date"), fault.Message)}
	}
	if fault.Message == format.FaultMarkInDoubt.Message && r.markInDoubt == nil && r.batch.Origin == nil && isTabular(r.batch.Spec.Kind) {
		r.markInDoubt = &format.Error{Row: r.number, Code: fault.Code, Message: fmt.Sprintf(
			"%s %s. No row of the batch was taken, since the file can be read in two ways", cmp.Or(fault.Field, "a number"), fault.Message)}
	}
	if r.counts.Rejected++; r.out.Refuse == nil {
		return nil
	}
	if r.original == nil { // Making it may copy the row, and every part of a FLATTEN may be refused.
		r.original, r.letterSpec = r.decoder.Original(), r.originalSpec()
	}
	return r.out.Refuse(Refusal{
		Row: r.number, Part: part, Place: r.counts.place(), Column: fault.Field,
		Reason: Reason{fault.Code, fault.Message}, Original: r.original, Spec: r.letterSpec,
	})
}
