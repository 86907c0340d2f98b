package columnar

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

// A Parquet batch is read directly, with no packing and unpacking, if it has no list or map and all its types have a
// conversion.read. Each row then has one entry in each leaf. So a block of rows can be read a column at a time, and the
// leaves can go back to any of those rows and pack it after all, as a dead letter needs.

// isDirect reports whether the node's values can be read directly.
func (n *parquetNode) isDirect() bool {
	if n.leaf != nil {
		return n.leaf.read != nil
	}
	return n.typ.Kind == kindStruct && len(n.children) > 0 && !slices.ContainsFunc(n.children, func(c *parquetNode) bool { return !c.isDirect() })
}

// A block is the rows of a direct table that have been read together.
type block struct {
	table *parquetTable // nil unless the batch is direct
	// mostRows falls if the rows are so large that those of a block together pass the limit on one.
	mostRows int
	rows     int
	next     int // the row to give out
	// packs says that the rows have been put back, to be packed and unpacked one by one. That is how a refusal
	// finds its row.
	packs bool
}

// PeekBlock shows a direct table's next block.
func (d *decoder) PeekBlock() (*format.Block, error) {
	b := &d.block
	if b.table == nil || b.next < b.rows {
		return nil, nil
	}
	if err := d.guard.run(d.readBlock); err != nil {
		return nil, err
	}
	if b.packs || d.Budget < 0 {
		return nil, nil
	}
	return &d.vectors.Block, nil
}

func (d *decoder) Skip(n int) {
	d.block.next += n
	d.Row.Number += n
}

// readDirectRow puts the next row in Row.
func (d *decoder) readDirectRow() error {
	if _, err := d.PeekBlock(); err != nil {
		return err
	}
	b := &d.block
	if b.packs {
		b.next++
		return d.readPackedRow()
	}
	for i := range d.Row.Fields {
		d.Row.Fields[i].Value = d.vectors.Vectors[i].Value(b.next, &d.Arena)
	}
	d.Skip(1)
	return nil
}

// readBlock reads rows into vectors. The Builder takes them for one large row, so if that passes, each of them would.
func (d *decoder) readBlock() error {
	t := d.block.table
	if err := t.startRow(); err != nil {
		return err
	}
	rows := int(min(t.rowsLeft, int64(d.block.mostRows)))
	for _, l := range t.leaves {
		l.definition() // It decodes the next window, if this one is used up.
		rows = min(rows, l.held-l.entry)
	}
	d.block.rows, d.block.next, d.block.packs = rows, 0, false
	d.vectors.Start(&d.Row, rows)
	number, budget := d.Row.Number, d.Budget
	d.StartRow()
	d.writer.start(d.Options.MaxBatchBytes - d.packed)
	for i, n := range t.root.children {
		d.readColumn(n, d.schema.columns[i], &d.vectors.Vectors[i])
	}
	d.vectors.Finish(rows)
	d.Row.Number, d.Row.Fault = number, nil
	if d.Size > d.Options.MaxRowBytes {
		d.block.mostRows = max(1, rows/4)
	}
	if d.Fault != nil || d.vectors.Apart != 0 {
		d.Budget, d.block.packs = budget, true
		t.moveBy(-rows)
		return nil
	}
	if err := d.countPacked(); err != nil {
		return err
	}
	return t.endRows(rows)
}

func (d *decoder) readColumn(n *parquetNode, t *valueType, v *format.Vector) {
	l := n.leaf
	if l.hasPlainText() { // Most columns are such text, which needs no further look.
		d.readPlainTexts(l, v)
		return
	}
	for row := range v.Spans {
		var value format.Value
		switch {
		case l == nil:
			d.LongNumbers = false
			value = d.KeepAppended(d.appendDirect(d.Arena.Tail(), n, t, 2))
		case l.hasValue(0) || d.isPresent(n):
			value = l.read(&d.Builder, d.takeValue(l))
			d.Spend(len(value.Data))
		}
		if d.Fault == nil {
			d.vectors.Put(v, row, value)
		}
	}
}

func (d *decoder) readPlainTexts(l *leaf, v *format.Vector) {
	rows, size := len(v.Spans), 0
	*v = format.Vector{Type: format.String, Data: l.data, Spans: l.values[l.value:][:rows], Plain: format.FirstRows(rows)}
	for _, s := range v.Spans {
		size += s.Len()
	}
	l.entry += rows
	l.value += rows
	d.Spend(size)
	d.writer.limit -= rows + size
}

// takeValue takes a leaf's value, which counts towards the batch's limit as if it had been packed.
func (d *decoder) takeValue(l *leaf) []byte {
	stored := l.takeValue()
	d.writer.limit -= 1 + len(stored)
	if d.writer.limit < 0 {
		panic(d.guard.tooLarge)
	}
	return stored
}

// isPresent reports whether a node's next value is not null, and otherwise takes it.
func (d *decoder) isPresent(n *parquetNode) bool {
	level := n.leaves[0].definition()
	if level >= n.defined {
		return true
	}
	n.skipAbsent(level, 0)
	d.writer.limit--
	return false
}

// appendDirect is appendValue for a direct node.
func (d *decoder) appendDirect(dst []byte, n *parquetNode, t *valueType, depth int) []byte {
	switch {
	case !n.leaves[0].hasValue(0) && !d.isPresent(n):
		return d.AppendScalar(dst, format.Value{})
	case n.leaf != nil:
		return d.AppendScalar(dst, n.leaf.read(&d.Builder, d.takeValue(n.leaf)))
	case depth > d.Options.MaxDepth:
		d.RefuseDepth()
	}
	d.Spend(len("{}"))
	dst = append(dst, '{')
	for i, child := range n.children {
		if member := t.Fields[i]; child.leaf.hasPlainText() && d.Fault == nil {
			dst = d.AppendPlainMember(dst, member.member, d.takeValue(child.leaf))
		} else {
			dst = append(d.appendDirect(d.AppendMember(dst, member.member), child, member, depth+1), ',')
		}
	}
	return format.CloseNested(dst, '}')
}

// packDirectRow returns the block's current row, packed.
func (d *decoder) packDirectRow() []byte {
	t, later := d.block.table, d.block.rows-d.block.next
	w := rowWriter{limit: math.MaxInt}
	t.moveBy(-later - 1)
	t.root.packChildren(&w, 0)
	t.moveBy(later)
	return w.row
}

// moveBy moves each leaf of a direct table by some rows, within its window.
func (t *parquetTable) moveBy(rows int) {
	for _, l := range t.leaves {
		l.entry += rows
		l.value = l.entry
		if !l.allPresent {
			l.value = l.countPresent(l.entry)
		}
	}
}
