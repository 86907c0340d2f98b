package csv

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

// A grid is a run of regular records, cut into cells and held a column at a time.
type grid struct {
	form    recordForm
	rows    int
	starts  []uint32 // of each record, and then of the one after the last
	lines   []int    // how many line breaks come before each of those
	columns []gridColumn
	spans   []format.Span // those of all columns
}

type gridColumn struct {
	spans []format.Span // without the quotes around a cell
	// quoted, escapes and plain are the flags of a cell, each as the set of rows that have it.
	quoted, escapes, plain format.RowSet
	empty                  format.RowSet
	words                  format.RowSet // the rows for which format.BeginsWord holds
}

// fill cuts the records from text[from] on, given where their cells end.
func (g *grid) fill(text []byte, from int, form recordForm, ends []uint32) {
	width := form.width
	g.form, g.rows = form, len(ends)/width
	g.starts = append(g.starts[:0], uint32(from))
	for k := width - 1; k < len(ends); k += width {
		g.starts = append(g.starts, ends[k]+1)
	}
	g.columns = slices.Grow(g.columns[:0], width)[:width]
	g.spans = slices.Grow(g.spans[:0], len(ends))[:len(ends)]
	for i := range g.columns {
		spans := g.spans[i*g.rows:][:g.rows]
		if i == 0 {
			for row := range spans {
				spans[row] = format.Span{Start: g.starts[row], End: ends[row*width]}
			}
		} else {
			spansBetween(spans, ends[i-1:], width)
		}
		if i == width-1 {
			for row := range spans {
				spans[row].End = withoutReturn(text, spans[row].End)
			}
		}
		g.columns[i].fill(text, spans)
	}
	g.countLines(text)
}

func (g *grid) countLines(text []byte) {
	var doubtful format.RowSet // A line break within a record is in a quoted cell, which is then not plain.
	for i := range g.columns {
		doubtful |= g.columns[i].quoted &^ g.columns[i].plain
	}
	g.lines = slices.Grow(g.lines[:0], g.rows+1)[:g.rows+1]
	line := 0
	for row := range g.rows {
		g.lines[row] = line
		if doubtful.Has(row) {
			line += bytes.Count(text[g.starts[row]:g.starts[row+1]], []byte("\n"))
		} else {
			line++
		}
	}
	g.lines[g.rows] = line
}

// spansBetween fills spans with what lies between the first two of ends, and between each two that come width later.
//
//go:noinline
func spansBetween(spans []format.Span, ends []uint32, width int) {
	for row, k := 0, uint(1); row < len(spans) && k < uint(len(ends)); row, k = row+1, k+uint(width) {
		spans[row] = format.Span{Start: ends[k-1] + 1, End: ends[k]}
	}
}

// withoutReturn returns where the line break begins that has its LF at i, in a record of several cells.
func withoutReturn(text []byte, i uint32) uint32 {
	if text[i-1] == '\r' {
		return i - 1
	}
	return i
}

// fill takes the spans of whole cells, and moves them within the quotes.
func (c *gridColumn) fill(text []byte, spans []format.Span) {
	scan := format.ScanSpans(text, spans)
	*c = gridColumn{spans: spans, quoted: scan.Quotes} // A regular cell has a quote only if it is in quotes.
	if c.quoted != 0 {
		for row := range c.quoted.All() {
			spans[row].Start++
			spans[row].End--
		}
		scan = format.ScanSpans(text, spans)
	}
	c.escapes, c.plain, c.words = scan.Quotes, ^scan.Others, scan.Words
	for row := range c.notWords().All() {
		if spans[row].Len() == 0 {
			c.empty.Add(row)
		}
	}
}

func (c *gridColumn) notWords() format.RowSet { return format.FirstRows(len(c.spans)) &^ c.words }

func (c *gridColumn) cell(row int) cell {
	s := c.spans[row]
	return cell{start: int32(s.Start), end: int32(s.End), quoted: c.quoted.Has(row), escapes: c.escapes.Has(row), plain: c.plain.Has(row)}
}

// record returns where a record begins, and where its line break does.
func (g *grid) record(text []byte, row int) (start, end int) {
	return int(g.starts[row]), int(withoutReturn(text, g.starts[row+1]-1))
}

// mayBeBlank returns the records in which no cell begins with something other than a space.
func (g *grid) mayBeBlank(text []byte) format.RowSet {
	rows := format.FirstRows(g.rows)
	for i := 0; i < len(g.columns) && rows != 0; i++ {
		c := &g.columns[i]
		rows &^= c.words
		for row := range (rows &^ c.empty).All() {
			if !isSpace(text[c.spans[row].Start]) {
				rows &^= 1 << row
			}
		}
	}
	return rows
}
