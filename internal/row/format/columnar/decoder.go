package columnar

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/typed"
)

// decoder reads a batch that is a whole file or stream of its encoding, or packed rows.
type decoder struct {
	unpacker
	encoding encoding
	spec     format.Spec
	schema   *rowSchema
	table    table // nil if the batch is packed rows, which are then in data
	guard    guard
	writer   rowWriter
	packed   int    // bytes of the rows so far
	current  []byte // the packed row
	block    block
	vectors  typed.BlockBuilder
}

func (d *decoder) Reset(data []byte, spec format.Spec, o format.Options) (err error) {
	d.StartBatch(o)
	d.block = block{}
	d.spec, d.table, d.data, d.current, d.lost, d.packed = spec, nil, nil, nil, false, 0
	switch {
	case len(data) == 0:
		return nil
	case spec.Schema != "":
		d.data = data
		d.schema, err = schemas.Get([]byte(spec.Schema), compileSchema)
	case format.HasPrefix(data, packedMagic):
		d.data = data[len(packedMagic):]
		d.schema, err = schemas.Get(d.bytes(), compileSchema)
	default:
		err = d.openTable(data)
	}
	if err != nil {
		return err
	}
	d.AllowInput(len(d.data), len(d.data))
	d.Row.Fields, d.Row.Shape = append(d.Row.Fields[:0], d.schema.fields...), 1
	if t, ok := d.table.(*parquetTable); ok && t.root.isDirect() {
		d.block = block{table: t, mostRows: max(1, format.BlockRows(len(t.leaves)))}
	}
	return nil
}

func (d *decoder) openTable(data []byte) error {
	const readerBytes = 4 << 20 // for the buffers that even the smallest file needs
	limit := int64(d.Options.MaxBatchBytes)
	tooLarge := &format.Error{Message: fmt.Sprintf(
		"the %s data is over %d bytes once decoded; load it with sluice send, which cuts it into batches", d.encoding.name, limit)}
	d.guard = guard{name: d.encoding.name, maxHeld: 2*limit + readerBytes, maxWork: 4 * limit, tooLarge: tooLarge, spares: d.guard.spares}
	in := input{
		stream: &batchSource{data: data},
		batch:  data,
		whole: func() (*io.SectionReader, error) {
			return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), nil
		},
	}
	var err error
	d.table, d.schema, err = d.encoding.openTable(in, &d.guard)
	return err
}

// openTable opens a table under g, and returns it with the schema of its packed rows.
func (e encoding) openTable(in input, g *guard) (t table, s *rowSchema, err error) {
	err = g.run(func() error {
		t, err = e.open(in, g)
		if err != nil {
			return err
		}
		s, err = t.schema()
		return err
	})
	if errors.Is(err, io.EOF) {
		err = g.explain(errDamaged)
	}
	return t, s, err
}

func (d *decoder) Next() (*format.Row, error) {
	var err error
	if d.block.table != nil {
		err = d.readDirectRow()
	} else {
		err = d.readPackedRow()
	}
	switch {
	case err != nil:
		return nil, err
	case d.Budget < 0:
		return nil, typed.ErrExpansion
	case d.lost:
		return nil, &format.Error{Row: d.Row.Number, Message: "the bytes do not match their schema, so the data is damaged; write it again"}
	}
	return &d.Row, nil
}

// readPackedRow reads the next row into Row, from the table if there is one, and otherwise from data.
func (d *decoder) readPackedRow() error {
	if d.table != nil {
		d.writer.start(d.Options.MaxBatchBytes - d.packed)
		if err := d.guard.run(func() error { return d.table.packRow(&d.writer) }); err != nil {
			return err
		}
		if err := d.countPacked(); err != nil {
			return err
		}
		d.data = d.writer.row
	} else if len(d.data) == 0 {
		return io.EOF
	}
	rest := d.data
	d.unpackRow(d.schema)
	d.current = rest[:len(rest)-len(d.data)]
	return nil
}

// countPacked brings packed up to date with the writer, whose limit is what was left of the batch's.
func (d *decoder) countPacked() error {
	if d.writer.full() {
		return d.guard.tooLarge
	}
	before := d.packed
	d.packed = d.Options.MaxBatchBytes - d.writer.limit + len(d.writer.row)
	d.AllowInput(d.packed-before, d.packed)
	return nil
}

// Original is the packed row, which holds nothing of any other.
func (d *decoder) Original() []byte {
	if d.block.table != nil && !d.block.packs {
		return d.packDirectRow()
	}
	return d.current
}

// OriginalSpec has the schema of Original.
func (d *decoder) OriginalSpec() format.Spec {
	spec := d.spec
	spec.Schema = d.schema.source
	return spec
}

func (d *decoder) Release() {
	d.vectors.Release()
	if !d.ReleaseRow() || cap(d.writer.row) > format.KeptBytes {
		*d = decoder{encoding: d.encoding}
	}
	d.spec = format.Spec{}
	d.table, d.schema, d.block = nil, nil, block{}
	d.guard.spares.reclaim()
	d.data, d.current, d.Field = nil, nil, nil
}

// batchSource is a batch as a format.Source.
type batchSource struct {
	data   []byte
	offset int
}

func (s *batchSource) Peek(n, _ int) (raw []byte, last bool, err error) {
	rest := s.data[s.offset:]
	return rest[:min(n, len(rest))], n >= len(rest), nil
}

func (s *batchSource) Consume(n int) error {
	s.offset += n
	return nil
}

func (s *batchSource) Offset() int64 { return int64(s.offset) }
