package csv

import (
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/row/format"
)

// PeekBlock shows the next grid. A record is apart if Next might skip it or refuse it, or if it has a value in an
// unnamed column at the end.
func (d *decoder) PeekBlock() (*format.Block, error) {
	if len(d.above) > 0 || d.padded || !d.startGrid() {
		return nil, nil
	}
	g, b := d.grid, &d.block
	if int(g.starts[g.rows]-g.starts[0]) > mostBlockBytes {
		return nil, nil
	}
	b.Row = format.Row{Fields: d.fields[:d.named], Number: d.line, Shape: uint64(d.named)}
	b.Rows, b.Offsets, b.Apart = g.rows, g.lines, g.mayBeBlank(d.text)|d.unusualRows(g)
	b.Vectors = slices.Grow(b.Vectors[:0], d.named)[:d.named]
	d.arena.Reset()
	for i := range b.Vectors {
		b.Apart |= d.readColumn(&b.Vectors[i], &g.columns[i], d.notations[i])
	}
	for i := d.named; i < len(g.columns); i++ {
		b.Apart |= format.FirstRows(g.rows) &^ g.columns[i].empty
	}
	return b, nil
}

// mostBlockBytes bounds the text of a block, of which its reader may make a copy.
const mostBlockBytes = 256 << 10

func (d *decoder) Skip(n int) { d.passRecords(n) }

// unusualRows returns the records that are too large, repeat the header, or were passed over by the survey.
func (d *decoder) unusualRows(g *grid) (rows format.RowSet) {
	first := int64(d.line)
	anyPassed := d.survey != nil && d.survey.passesAny(first, first+int64(g.lines[g.rows]))
	for row := range g.rows {
		start, end := g.record(d.text, row)
		if end-start > d.maxRowBytes || d.repeatsHeader(d.text[start:end]) || anyPassed && d.survey.passes(first+int64(g.lines[row])) != "" {
			rows.Add(row)
		}
	}
	return rows
}

// readColumn is readCells for a column. It returns the rows whose text is not UTF-8.
func (d *decoder) readColumn(v *format.Vector, c *gridColumn, notation format.Cell) (invalid format.RowSet) {
	*v = format.Vector{Type: format.String, Cell: notation, Data: d.text, Spans: c.spans, Plain: c.plain, Doubled: c.escapes}
	doubtful := format.FirstRows(len(c.spans))
	if len(d.nulls) == 0 {
		doubtful &= c.empty | ^c.plain
	}
	for row := range doubtful.All() {
		text := v.Value(row, &d.arena).Data
		if !c.plain.Has(row) && !utf8.Valid(text) {
			invalid.Add(row)
		} else if d.isNull(c.cell(row), text) {
			v.Nulls.Add(row)
		}
	}
	return invalid
}
