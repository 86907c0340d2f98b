package avro

import (
	"unicode/utf8"

	"github.com/sluice/sluice/internal/row/format"
)

// A readAhead is where the rows of a format.Block lie, all within one of a container's own blocks.
type readAhead struct {
	ends  [format.MaxBlockRows]int // of each row's datum, within data
	spent [format.MaxBlockRows]int // of the budget, by the end of each row
	data  []byte
	// rowsAreLarge says that too few rows have fitted a block for it to be used, so that they were read twice. The rest of
	// the container's block is then not read ahead.
	rowsAreLarge bool
}

// mostBlockBytes is the size at which a block ends early, so that large rows take no more memory in one.
const mostBlockBytes = 64 << 10

// PeekBlock reads ahead in a container. It stops before a row with a fault, and before the last of the container's
// block, which Next checks against the end of that.
func (d *decoder) PeekBlock() (*format.Block, error) {
	most := int(min(d.left-1, int64(format.BlockRows(len(d.Row.Fields)))))
	if d.lone || len(d.logical) > 0 || d.ahead.rowsAreLarge || most < format.LeastBlockRows {
		return nil, nil
	}
	data, budget := d.data, d.Budget
	d.vectors.Start(&d.Row, most)
	d.ahead.data = data
	rows, full := 0, false
	for rows < most && !full && d.readBlockRow(rows) {
		d.ahead.ends[rows], d.ahead.spent[rows] = len(data)-len(d.data), budget-d.Budget
		full = d.ahead.ends[rows]+d.vectors.Copied() >= mostBlockBytes
		rows++
	}
	d.ahead.rowsAreLarge = full && rows < format.LeastBlockRows
	d.data, d.Budget, d.Row.Number = data, budget, d.vectors.Row.Number-1
	if rows == 0 {
		return nil, nil
	}
	d.checkTexts(rows)
	return d.vectors.Finish(rows), nil
}

// readBlockRow is readRow for a row of the block, and reports whether it has no fault. It leaves strings where they lie,
// unchecked.
func (d *decoder) readBlockRow(row int) bool {
	d.StartRow()
	d.lost = false
	parts, textRuns := d.file.schema.root.parts, d.file.schema.root.textRuns
	vectors := d.vectors.Vectors[:len(parts)]
	for i := 0; i < len(parts) && d.Fault == nil && d.Budget >= 0; i++ {
		if n := textRuns[i]; n > 0 {
			if i += d.spanShortTexts(vectors[i:i+n], row); i == len(parts) {
				break
			}
		}
		switch v, part := &vectors[i], parts[i]; {
		case part.wire < wireRecord && !part.isText():
			value := d.scalar(part)
			d.Spend(len(value.Data))
			d.put(v, row, value)
		case !part.isTextOrNull():
			d.put(v, row, d.value(part))
		case d.branch(part).wire == wireNull:
			v.Nulls.Add(row)
		default:
			size := len(d.take(d.long()))
			end := len(d.ahead.data) - len(d.data)
			v.Spans[row] = format.Span{Start: uint32(end - size), End: uint32(end)}
			d.Spend(size)
		}
	}
	return d.Spend(valueBytes*len(parts)) && d.Fault == nil
}

// put copies no value of a row with a fault, since that may be as large as the batch.
func (d *decoder) put(v *format.Vector, row int, value format.Value) {
	if d.Fault == nil {
		d.vectors.Put(v, row, value)
	}
}

// spanShortTexts reads strings into vectors for as long as they are short, and returns how many.
func (d *decoder) spanShortTexts(vectors []format.Vector, row int) (n int) {
	data := d.ahead.data
	from := len(data) - len(d.data)
	at := from
	for ; n < len(vectors); n++ {
		text, ok := shortText(data, at)
		if !ok {
			break
		}
		at += 1 + len(text)
		vectors[n].Spans[row] = format.Span{Start: uint32(at - len(text)), End: uint32(at)}
	}
	d.Spend(at - from - n)
	d.data = data[at:]
	return n
}

// checkTexts completes the vectors of strings, and sets apart the rows in which one is not UTF-8.
func (d *decoder) checkTexts(rows int) {
	for i, part := range d.file.schema.root.parts {
		if !part.isTextOrNull() {
			continue
		}
		v := &d.vectors.Vectors[i]
		scan := format.ScanSpans(d.ahead.data, v.Spans[:rows])
		v.Type, v.Data, v.Plain = format.String, d.ahead.data, scan.Plain()
		for row := range scan.Others.All() {
			if !utf8.Valid(v.Bytes(row)) {
				d.vectors.Apart.Add(row)
			}
		}
	}
}

func (d *decoder) Skip(n int) {
	if n == 0 {
		return
	}
	b := &d.ahead
	first := d.Row.Number + 1 - d.vectors.Row.Number
	last := first + n - 1
	d.Budget -= b.spent[last]
	if first > 0 {
		d.Budget += b.spent[first-1]
	}
	d.data = b.data[b.ends[last]:]
	d.left -= int64(n)
	d.Row.Number += n
}
