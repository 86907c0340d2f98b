package typed

import (
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

// A BlockBuilder makes a format.Block. A vector gets its values either by Put, or by being pointed at the text in
// which they already lie.
type BlockBuilder struct {
	format.Block
	spans  []format.Span
	copies []byte // of the values that were put
}

// Start begins a block of rows that are like row, with the fields that it has now.
func (b *BlockBuilder) Start(row *format.Row, rows int) {
	width := len(row.Fields)
	b.Row = format.Row{Fields: row.Fields, Number: row.Number + 1, Shape: row.Shape, Provenance: row.Provenance}
	b.Rows, b.Apart, b.copies = rows, 0, b.copies[:0]
	b.Vectors = slices.Grow(b.Vectors[:0], width)[:width]
	b.spans = slices.Grow(b.spans[:0], width*rows)[:width*rows]
	clear(b.spans)
	for i := range b.Vectors {
		b.Vectors[i] = format.Vector{Spans: b.spans[i*rows:][:rows]}
	}
}

// Put copies a row's value into a vector of the block. If the vector cannot hold it, as when its other values have
// another type, the row is apart.
func (b *BlockBuilder) Put(v *format.Vector, row int, value format.Value) {
	switch {
	case value.Type == format.Null && value.Data == nil:
		v.Nulls.Add(row)
		return
	case value.Type == format.Null, value.Cell != 0, value.Type != v.Type && v.Type != format.Null:
		b.Apart.Add(row)
		return
	}
	v.Type = value.Type
	start := len(b.copies)
	b.copies = append(b.copies, value.Data...)
	v.Spans[row] = format.Span{Start: uint32(start), End: uint32(len(b.copies))}
	if value.Plain {
		v.Plain.Add(row)
	}
}

// Copied returns how many bytes have been put.
func (b *BlockBuilder) Copied() int { return len(b.copies) }

// Finish ends the block after so many rows.
func (b *BlockBuilder) Finish(rows int) *format.Block {
	b.copies = slices.Grow(b.copies, format.SpareBytes)
	b.Rows, b.Apart = rows, b.Apart&format.FirstRows(rows)
	for i := range b.Vectors {
		v := &b.Vectors[i]
		v.Spans, v.Nulls = v.Spans[:rows], v.Nulls&format.FirstRows(rows)
		if v.Data == nil {
			v.Data = b.copies
		}
	}
	return &b.Block
}

// Release drops what points into the batch, and any buffer that an unusual batch made large.
func (b *BlockBuilder) Release() {
	if cap(b.copies) > format.KeptBytes {
		b.copies = nil
	}
	clear(b.Vectors[:cap(b.Vectors)])
	b.Row = format.Row{}
}
