package deadletter

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/plan"
	"github.com/sluice/sluice/internal/row/schema"
)

// PieceBytes is the most of an original that one row of the table holds.
const PieceBytes = 1 << 20

// A Writer turns the refused rows of one batch into lines for the dead-letter table.
type Writer struct {
	// IDPrefix is the batch's plan.Batch.IDPrefix. In a letter's id the row's
	// number, plus RowShift, follows it, spelled so that ids sort as their rows were sent.
	IDPrefix string
	RowShift int64
	// File is that of the batch's Spec, whose mark ends the id.
	File *format.FileOrigin

	Stream     string
	Shard      int
	ReceivedAt time.Time
	Producer   string
	Sequence   uint64
	Principal  string
	Headers    map[string]string

	KeepOriginal bool
	// Key seals the letters. Nil leaves them readable.
	Key *Key
	// Table is the one that the rows were for. The names of its columns need no sealing.
	Table schema.Table
	// Schemas, if set, keeps large schemas out of the letters. All of a batch's letters share it.
	Schemas *Schemas
	// BatchRows, Only and Gone are those of the letters' Context.
	BatchRows int
	Only      *plan.Selection
	Gone      *schema.Column
	// Delivered, if set, has the letters that are not to be written again.
	Delivered *Delivered
}

// Write appends a letter's lines to *lines, and calls wrote after each. wrote may empty *lines.
func (w *Writer) Write(r plan.Refusal, lines *[]byte, wrote func() error) error {
	id := string(plan.AppendPlace([]byte(w.IDPrefix), int(w.RowShift)+r.Row))
	if r.Part > 0 {
		id = string(plan.AppendPlace([]byte(id+"."), r.Part))
	}
	if w.BatchRows == 0 {
		id = string(w.File.AppendMark([]byte(id), r.Row))
	}
	if r.Copy != nil && r.Copy.Number > 0 {
		id += format.CopyLabel(r.Copy.Number)
	}
	c := Context{
		Version: formatVersion, Spec: r.Spec, Part: r.Part, Place: r.Place, Copy: r.Copy,
		Headers: w.Headers, Principal: w.Principal, BatchRows: w.BatchRows, Only: w.Only, Gone: w.Gone,
	}
	if err := w.extractSchemas(&c, id, lines, wrote); err != nil {
		return err
	}
	context, err := w.context(c)
	if err != nil {
		return err
	}
	reason := Reason{Column: r.Column, Code: r.Code, Message: r.Message}
	if w.Key != nil {
		_, public := w.Table.Column(r.Column)
		reason = w.Key.sealReason(w.Stream, reason, public)
	}
	var pieces [][]byte
	switch {
	case w.KeepOriginal && w.Key != nil:
		letter := intake.Letter{ID: id, Stream: w.Stream, Producer: w.Producer, Sequence: w.Sequence, Row: r.Row}
		pieces = splitOriginal(w.Key.seal(purposeOriginal, originalScope(letter, string(context)), r.Original))
	case w.KeepOriginal:
		pieces = splitOriginal(r.Original)
	}
	if w.Delivered != nil && w.Delivered.has(id, r.Row, c, max(1, len(pieces))) {
		return nil
	}
	readable := w.Key == nil && isText(r.Original)

	for i := range max(1, len(pieces)) {
		l := line(*lines)
		l.begin(id, w, &r, reason)
		l.number("PIECE", uint64(i+1))
		l.number("PIECES", uint64(max(1, len(pieces))))
		if i == 0 {
			l.text("CONTEXT", string(context))
		}
		if pieces != nil {
			l.number("ORIGINAL_BYTES", uint64(len(r.Original)))
			l.original(pieces[i], readable)
		}
		*lines = append(l, "}\n"...)
		if err := wrote(); err != nil {
			return err
		}
	}
	return nil
}

// context returns a letter's CONTEXT column.
func (w *Writer) context(c Context) ([]byte, error) {
	if !w.KeepOriginal {
		c = c.withoutPrivate()
	}
	if w.Key == nil {
		return json.Marshal(c)
	}
	private, err := c.sealPrivate(w.Key, w.Stream)
	if err != nil {
		return nil, err
	}
	return json.Marshal(sealedContext{
		Version: formatVersion, Spec: "sealed", KeyID: w.Key.id,
		ReceivedAt: w.ReceivedAt.UTC().Truncate(time.Microsecond), Public: c.withoutPrivate(), Private: private,
	})
}

// A line builds one row of the dead-letter table.
type line []byte

func (l *line) name(column string) {
	*l = append(append(append(*l, `,"`...), column...), `":`...)
}

// text leaves out an empty value, which is then NULL.
func (l *line) text(column, value string) {
	if value != "" {
		l.name(column)
		*l = format.AppendString(*l, []byte(strings.ToValidUTF8(value, "\uFFFD")))
	}
}

func (l *line) number(column string, value uint64) {
	l.name(column)
	*l = strconv.AppendUint(*l, value, 10)
}

// open begins a row with its id.
func (l *line) open(id string) {
	start := len(*l)
	l.text("ID", id)
	(*l)[start] = '{'
}

// begin writes the columns that all of a letter's pieces repeat.
func (l *line) begin(id string, w *Writer, r *plan.Refusal, reason Reason) {
	l.open(id)
	l.text("STREAM", w.Stream)
	l.text("RECEIVED_AT", w.ReceivedAt.UTC().Format("2006-01-02T15:04:05.000000-07:00"))
	if w.Producer != "" {
		l.text("PRODUCER", w.Producer)
	}
	if w.Producer != "" && w.Sequence != 0 {
		l.number("SEQUENCE", w.Sequence)
	}
	l.number("SOURCE_ROW", uint64(r.Row))
	l.text("COLUMN_NAME", reason.Column)
	l.text("CODE", reason.Code)
	l.text("MESSAGE", reason.Message)
	l.text("FORMAT", r.Spec.Kind.String())
	l.number("SHARD", uint64(w.Shard))
}

func (l *line) original(piece []byte, readable bool) {
	// Snowflake would load the two characters \N as NULL.
	if readable && string(piece) != `\N` {
		l.name("ORIGINAL")
		*l = format.AppendString(*l, piece)
		return
	}
	l.name("ORIGINAL_BINARY")
	*l = append(base64.StdEncoding.AppendEncode(append(*l, '"'), piece), '"')
}

// isText reports whether an original can be kept as text, unchanged.
func isText(original []byte) bool {
	return utf8.Valid(original) && !slices.ContainsFunc(original, func(c byte) bool { return c < ' ' && c != '\t' && c != '\n' && c != '\r' })
}

// splitOriginal returns at least one piece, and cuts no character in two.
func splitOriginal(original []byte) [][]byte {
	var pieces [][]byte
	for len(original) > PieceBytes {
		cut := PieceBytes
		for cut > PieceBytes-utf8.UTFMax && !utf8.RuneStart(original[cut]) {
			cut--
		}
		pieces, original = append(pieces, original[:cut]), original[cut:]
	}
	return append(pieces, original)
}
