// Package letter writes refused rows as lines for the dead-letter table, whose
// columns are those of schema.LetterTable. Whoever writes a letter, any gateway
// that serves its stream can replay it.
package letter

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/rowplan"
)

// PieceBytes is the most of an original that one row of the table holds.
const PieceBytes = 1 << 20

// Context is the CONTEXT column: what else a replay needs.
type Context struct {
	Spec      format.Spec       `json:"spec"`
	Part      int               `json:"part,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	Principal string            `json:"principal,omitempty"`
}

// Source is what the letters of one batch have in common.
type Source struct {
	// IDPrefix is the batch's alone. The row's number, plus RowShift, follows it.
	IDPrefix string
	RowShift int64

	Stream       string
	Shard        int
	ReceivedAt   time.Time
	Producer     string
	Sequence     uint64
	Principal    string
	Headers      map[string]string
	KeepOriginal bool
}

// Write appends a letter's lines to *lines, and calls wrote after each. wrote may empty *lines.
func (s *Source) Write(r rowplan.Refusal, lines *[]byte, wrote func() error) error {
	id := s.IDPrefix + strconv.FormatInt(s.RowShift+int64(r.Row), 10)
	if r.Part > 0 {
		id += "." + strconv.Itoa(r.Part)
	}
	// A transform that masks a header's value should not find it here either.
	about := Context{Spec: r.Spec.Masked(), Part: r.Part, Principal: s.Principal}
	var pieces [][]byte
	if s.KeepOriginal {
		about.Spec, about.Headers, pieces = r.Spec, s.Headers, splitOriginal(r.Original)
	}
	context, err := json.Marshal(about)
	if err != nil {
		return err
	}
	readable := isText(r.Original)

	for i := range max(1, len(pieces)) {
		l := line(*lines)
		l.begin(id, s, &r)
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

// begin writes the columns that all of a letter's pieces repeat.
func (l *line) begin(id string, s *Source, r *rowplan.Refusal) {
	start := len(*l)
	l.text("ID", id)
	(*l)[start] = '{'
	l.text("STREAM", s.Stream)
	l.text("RECEIVED_AT", s.ReceivedAt.UTC().Format("2006-01-02T15:04:05.000000-07:00"))
	if s.Producer != "" {
		l.text("PRODUCER", s.Producer)
		l.number("SEQUENCE", s.Sequence)
	}
	l.number("SOURCE_ROW", uint64(r.Row))
	l.text("COLUMN_NAME", r.Column)
	l.text("CODE", r.Code)
	l.text("MESSAGE", r.Message)
	l.text("FORMAT", r.Spec.Kind.String())
	l.number("SHARD", uint64(s.Shard))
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
