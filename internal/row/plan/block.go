package plan

import "github.com/sluice/sluice/internal/row/format"

// This file makes the lines of a format.Block. Each column's values are first made into a strip, and a line is then
// only a copy of what each strip has for its row. Nothing is refused here, and no table is changed: a row that needs
// either is read again by itself.

// walkBlocks goes through the batch for as long as its blocks are worthwhile. If it returns nil, rows may be left.
func (r *Runner) walkBlocks() error {
	blocks := r.blockDecoder()
	for worthwhile := blocks != nil; worthwhile; {
		block, err := blocks.PeekBlock()
		switch {
		case err != nil:
			return r.endOfRows(err)
		case block == nil:
			err = r.walkRows(1)
		default:
			worthwhile, err = r.runBlock(blocks, block)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// blockDecoder returns the decoder if it has blocks, and nothing in this run needs to see each row whole.
func (r *Runner) blockDecoder() format.BlockDecoder {
	p := r.plan
	if p.program != nil || p.keyParts > 0 || len(p.awaited) > 0 || p.keepIn != noColumn || p.provenance.typeName != noColumn ||
		r.survey != nil || r.noted != nil || r.addsMetadata || r.batch.Origin != nil || r.batch.Spec.File.HasStored() {
		return nil
	}
	blocks, _ := r.decoder.(format.BlockDecoder)
	return blocks
}

// runBlock gives each row of a block its fate. It reports whether later blocks are worth trying, which they are not
// if most rows of this one had to be read by themselves.
func (r *Runner) runBlock(blocks format.BlockDecoder, block *format.Block) (worthwhile bool, err error) {
	if r.abandoned() {
		return false, ErrAbandoned
	}
	apart := format.FirstRows(block.Rows)
	if block.Rows >= format.LeastBlockRows && r.bindBlock(block) {
		apart = r.makeStrips(block)
	}
	written := 0 // the rows that the decoder has yet to pass
	for row := range block.Rows {
		if start := len(r.lines); !apart.Has(row) && r.appendStrips(row) {
			r.number = block.Number(row)
			if err := r.accept(start); err != nil {
				return false, err
			}
			written++
			continue
		}
		blocks.Skip(written)
		written = 0
		if err := r.walkRows(1); err != nil {
			return false, err
		}
		r.bindBlock(block) // That row may have had other fields.
	}
	blocks.Skip(written)
	return block.Rows < format.LeastBlockRows || 2*apart.Len() <= block.Rows, nil
}

// bindBlock makes r.binding that of the block, and reports whether each of its fields goes straight into a column.
func (r *Runner) bindBlock(block *format.Block) bool {
	b, from := &r.binding, &block.Row.Provenance
	if !b.serves(&block.Row) {
		b.bind(r.plan, &block.Row)
	}
	return b.fault == nil && len(b.claims) == 0 && len(b.newFields) == 0 && from.Table == nil && !from.OneOfSeveral
}
