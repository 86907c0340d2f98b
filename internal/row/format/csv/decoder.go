package csv

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/row/format"
)

var (
	faultBrokenQuote = &format.Fault{Code: format.CodeInvalidCSV, Message: `a quoted cell is not closed where it ends; ` +
		`end it with a quote, and write a quote inside it as ""`}
	faultHeaderAgain = &format.Fault{Code: format.CodeNotARow, Message: "the line repeats the header, as when files are joined; remove it"}
)

// decoder reads CSV and TSV. Every cell is text, which the table's columns give a type.
type decoder struct {
	scanner
	spec        format.Spec // with the decisions, whether they came with the batch or were made here
	survey      *survey     // nil if they came with it
	above       []int       // the lines above the header that have yet to be counted
	notations   []format.Cell
	nulls       []string
	maxRowBytes int

	header    []byte
	fields    []format.Field // one for each of the header's cells
	named     int            // how many there are without the unnamed ones at the end
	padded    bool           // the header has a space after each delimiter, so spaces around cells are layout
	allQuoted bool           // it is all in quotes, so quotes do not set empty text apart from null

	row                 format.Row
	block               format.Block
	arena               format.Arena
	converted, original []byte
}

func (d *decoder) Reset(data []byte, spec format.Spec, o format.Options) error {
	if err := CheckOptions(o.CSV); err != nil {
		return &format.Error{Message: "csv: " + err.Error()}
	}
	text, err := format.AsUTF8(data, declaredEncoding(data, cmp.Or(spec.Encoding, o.CSV.Encoding)), &d.converted)
	if err != nil {
		return err
	}
	if len(text) > math.MaxInt32 {
		return &format.Error{Message: "the batch is over 2 GiB; split it"}
	}
	d.spec, d.survey, d.above = spec, nil, nil
	d.grids.keepFromHere()
	d.nulls, d.maxRowBytes = o.CSV.Nulls, o.MaxRowBytes
	if found, err := d.open(text, o.CSV.Delimiter); !found {
		return err
	}
	if o.CSV.Delimiter != "" && o.CSV.Delimiter[0] != d.delimiter {
		return &format.Error{Message: fmt.Sprintf("the cells are separated by %q, but the stream has csv.delimiter: %q; "+
			"change the setting, or begin the file with the line sep=%s", d.delimiter, o.CSV.Delimiter, o.CSV.Delimiter)}
	}
	return d.readHeader(o.CSV.Decimal)
}

// open moves to the header, and completes d.spec. A batch that came with no decisions is read as a whole file.
func (d *decoder) open(text []byte, delimiter string) (found bool, err error) {
	if shape := d.spec.Shape; shape != nil && shape.Delimiter != "" {
		if !format.IsDelimiter(shape.Delimiter) { // A dead letter's shape comes from a table, where it may have been edited.
			return false, &format.Error{Message: "in the batch's shape, " + format.ErrDelimiter.Error()}
		}
		return d.seekHeader(text, start{delimiter: shape.Delimiter[0], line: 1})
	}
	table, found, err := openTable(&d.scanner, text, d.spec.Kind, delimiter)
	if !found {
		return false, err
	}
	var dates format.DateOrders
	dates.AddShape(d.spec.Shape)
	if line, _ := parseSepLine(text); line.hasNotation {
		marks := strings.Repeat(string(format.NotationMarks[line.notation]), d.width)
		d.spec.Shape = dates.Into(&format.FileShape{Delimiter: string(d.delimiter), DecimalMarks: marks})
		return true, nil
	}
	d.survey, d.above = newSurvey(&d.scanner, table.units), table.above
	d.survey.dates = dates
	d.survey.addAll(&d.scanner)
	d.survey.finish()
	d.spec.Shape = d.survey.shape()
	return d.seekHeader(text, table)
}

func (d *decoder) Release() {
	if cap(d.cells) > format.KeptFields || max(cap(d.converted), cap(d.original), d.arena.Cap()) > format.KeptBytes {
		*d = decoder{}
	}
	clear(d.fields[:cap(d.fields)])
	clear(d.block.Vectors[:cap(d.block.Vectors)])
	d.text, d.header, d.survey, d.spec = nil, nil, nil, format.Spec{}
}

// readHeader names the fields, and gives each its notation. decimal is the stream's setting, which wins.
func (d *decoder) readHeader(decimal string) error {
	d.header = d.text[d.start:d.end]
	if len(d.header) > d.maxRowBytes {
		return &format.Error{Row: d.number, Message: "in the header, " + format.TooLarge(len(d.header), d.maxRowBytes).Message}
	}
	if !utf8.Valid(d.header) {
		return &format.Error{Row: d.number, Message: "in the header, " + format.FaultUndeclaredEncoding.Message}
	}
	var names [][]byte
	if d.survey != nil {
		names, d.named = d.survey.names, d.survey.named
	} else {
		names, d.named = d.names()
	}
	d.fields, d.notations = d.fields[:0], d.notations[:0]
	for i, name := range names {
		notation := int(format.PlainNotation)
		if marks := d.spec.Shape.DecimalMarks; decimal != "" {
			notation = slices.Index(format.NotationNames, decimal)
		} else if i < len(marks) {
			notation = max(strings.IndexByte(format.NotationMarks, marks[i]), notation)
		}
		d.fields = append(d.fields, format.Field{Name: name})
		d.notations = append(d.notations, format.CellOf(format.Notation(notation)))
	}
	d.padded, d.allQuoted = d.named > 1, true
	for i, c := range d.cells[:d.named] {
		lead := int(c.start)
		if c.quoted {
			lead -= 2
		}
		d.padded = d.padded && (i == 0 || lead < len(d.text) && d.text[lead] == ' ')
		d.allQuoted = d.allQuoted && c.quoted
	}
	return nil
}

// Next yields a line that is passed over as a skipped row, so that it is counted. Only an empty line is not.
func (d *decoder) Next() (*format.Row, error) {
	if len(d.above) > 0 {
		d.row = format.Row{Number: d.above[0], Skip: true}
		d.above = d.above[1:]
		return &d.row, nil
	}
	for d.next() {
		blank := d.blank()
		if blank && len(d.cells) == 1 {
			continue
		}
		d.row = format.Row{Number: d.number, Skip: blank || d.survey != nil && len(d.survey.passed) > 0 && d.survey.passes(int64(d.number)) != ""}
		if d.row.Skip {
			return &d.row, nil
		}
		d.row.Fault = d.checkRecord()
		if d.row.Fault == nil {
			d.row.Fault = d.readCells()
		}
		return &d.row, nil
	}
	return nil, io.EOF
}

func (d *decoder) checkRecord() *format.Fault {
	record, named := d.text[d.start:d.end], d.named
	switch {
	case len(record) > d.maxRowBytes:
		return format.TooLarge(len(record), d.maxRowBytes)
	case d.broken:
		return faultBrokenQuote
	case d.repeatsHeader(record):
		return faultHeaderAgain
	case len(d.cells) < named:
		return &format.Fault{Code: format.CodeInvalidCSV, Message: fmt.Sprintf(
			"the line has %d of the header's %d cells; it may be cut short, or have a line break in a cell that is not in quotes", len(d.cells), named)}
	case len(d.cells) > d.width: // Even an empty cell too many may mean that a delimiter in the text has pushed the others along.
		return &format.Fault{Code: format.CodeInvalidCSV, Message: fmt.Sprintf(
			"the line has more cells than the header's %d; put a cell that holds %q in quotes, or name every column", d.width, d.delimiter)}
	}
	return nil
}

func (d *decoder) repeatsHeader(record []byte) bool {
	if format.HasPrefix(record, format.ByteOrderMark) {
		record = record[len(format.ByteOrderMark):]
	}
	return d.named > 1 && string(record) == string(d.header)
}

// readCells leaves out the unnamed columns at the end in which the record has nothing.
func (d *decoder) readCells() *format.Fault {
	count := len(d.cells)
	for count > d.named && len(d.trimmed(count-1)) == 0 {
		count--
	}
	d.row.Fields, d.row.Shape = d.fields[:count], uint64(count)
	d.arena.Reset()
	fields, notations, asWritten := d.fields[:count], d.notations[:count], !d.padded && len(d.nulls) == 0
	for i, c := range d.cells[:count] {
		f, text := &fields[i], d.text[c.start:c.end:c.end]
		if asWritten && c.plain && !c.escapes && len(text) > 0 { // Most cells need no further look.
			f.Data, f.Type, f.Plain, f.Cell = text, format.String, true, notations[i]
			continue
		}
		if c.escapes {
			text = d.arena.Keep(format.AppendUndoubled(d.arena.Tail(), text))
		}
		if d.padded && !c.quoted {
			text = bytes.Trim(text, " ")
		}
		plain := !c.escapes && format.IsPlainASCII(text)
		if !plain && !c.plain && !utf8.Valid(text) {
			fault := *format.FaultUndeclaredEncoding
			fault.Field = format.ShortName(f.Name)
			return &fault
		}
		if d.isNull(c, text) {
			f.Value = format.Value{}
		} else {
			f.Value = format.Value{Type: format.String, Data: text, Cell: notations[i], Plain: plain}
		}
	}
	return nil
}

func (d *decoder) isNull(c cell, text []byte) bool {
	if c.quoted && !d.allQuoted {
		return false
	}
	for _, null := range d.nulls {
		if string(text) == null {
			return true
		}
	}
	return len(text) == 0 || !c.quoted && string(text) == `\N`
}

// Original returns the header and the current record.
func (d *decoder) Original() []byte {
	d.original = append(append(d.original[:0], d.header...), '\n')
	d.original = append(append(d.original, d.text[d.start:d.end]...), '\n')
	return d.original
}

// OriginalSpec has the decisions for the whole table. It names no encoding for a record that is not valid UTF-8, so
// that a replay reads it in the one that the stream names by then.
func (d *decoder) OriginalSpec() format.Spec {
	spec := format.Spec{Kind: d.spec.Kind, Shape: d.spec.Shape}
	if utf8.Valid(d.text[d.start:d.end]) {
		spec.Encoding = format.UTF8
	}
	return spec
}
