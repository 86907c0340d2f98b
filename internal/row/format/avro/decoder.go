package avro

import (
	"errors"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/connect"
	"github.com/sluice/sluice/internal/row/format/typed"
)

// decoder reads an object container file, or lone datums of a given schema.
type decoder struct {
	datumReader
	logical  []*connect.Type // by field, if any is left to decode once it is read
	spec     format.Spec     // of the batch
	file     container
	lone     bool
	rest     []byte // of the batch
	left     int64  // rows in the current block
	unpacked int    // bytes of the blocks so far
	current  []byte // the row's datum; a lone one, with its length
	original []byte
	vectors  typed.BlockBuilder
	ahead    readAhead
}

func (d *decoder) Reset(data []byte, spec format.Spec, o format.Options) (err error) {
	d.StartBatch(o)
	d.spec = spec
	d.lone, d.left, d.unpacked, d.data = spec.Schema != "", 0, 0, nil
	header := 0
	if d.lone {
		d.AllowInput(len(data), len(data))
		d.file.schema, err = schemas.Get([]byte(spec.Schema), compileSchema)
	} else if len(data) == 0 {
		d.rest = nil
		return nil
	} else {
		header, err = d.file.readHeader(data)
	}
	if err != nil {
		return err
	}
	d.rest = data[header:]
	d.startSchema(d.file.schema)
	d.declareLogical(d.file.schema)
	return nil
}

// declareLogical gives the fields the logical types that Connect or Debezium named. Those of a change event are
// left to its own reader, since the stream's settings may override them.
func (d *decoder) declareLogical(s *rowSchema) {
	d.logical, d.HexBytes = d.logical[:0], true
	if d.Options.Forms != "" {
		for i, part := range s.root.parts {
			if t := part.filled(); t.perSecond != 0 && t.keepsCount(d.Options.Forms) {
				d.Row.Fields[i].Declared = &typed.WholeNumber
			}
		}
		return
	}
	if !s.hasLogical || d.Options.ChangeEvents {
		return
	}
	for i, part := range s.root.parts {
		f := &d.Row.Fields[i]
		t := s.types[string(f.Name)]
		if t == part.filled().logical {
			f.Declared = t.Column
		}
		d.logical = append(d.logical, t)
	}
}

func (d *decoder) decodeLogical() {
	d.Size = 0 // The fields are counted again, as they now become.
	for i, t := range d.logical {
		f := &d.Row.Fields[i]
		d.Field = f.Name
		if f.Type == format.Binary && t.Form == connect.FormDecimal {
			f.Value = d.Keep(d.Decimal(f.Data, t.Scale))
		} else {
			f.Value = d.Decode(f.Value, t)
		}
	}
	d.Row.Fault = d.Fault
}

func (d *decoder) Release() {
	if !d.ReleaseRow() || max(cap(d.file.plain), cap(d.original), cap(d.Nested)) > format.KeptBytes {
		*d = decoder{}
	}
	d.file = container{plain: d.file.plain} // The readers hold on to the batch.
	d.spec = format.Spec{}
	d.rest, d.data, d.current, d.Field, d.ahead.data = nil, nil, nil, nil, nil
	d.vectors.Release()
}

func (d *decoder) Next() (*format.Row, error) {
	next := d.nextInBlock
	if d.lone {
		next = d.nextLone
	}
	if err := next(); err != nil {
		return nil, err
	}
	return d.finishRow(), nil
}

func (d *decoder) finishRow() *format.Row {
	if len(d.logical) > 0 && d.Row.Fault == nil {
		d.decodeLogical()
	}
	return &d.Row
}

func (d *decoder) ResetForValues(spec format.Spec, o format.Options) error {
	if spec.Schema == "" {
		return &format.Error{Message: "a record's value in Avro needs its schema"}
	}
	return d.Reset(nil, spec, o)
}

func (d *decoder) DecodeValue(value []byte) (*format.Row, error) {
	if d.file.schema.isBytes() {
		// A registry's serializers write such a value bare, without the length that Avro gives it.
		value = appendBytes(nil, value)
	}
	d.StartBatch(d.Options)
	if err := d.readLone(value); err != nil {
		return nil, err
	}
	return d.finishRow(), nil
}

func (d *decoder) Provenance() format.Provenance { return d.Row.Provenance }

func (d *decoder) IsBare() bool { return d.file.schema.wrapped }

// nextLone can refuse a row that does not match the schema, since the next one is found by its length.
func (d *decoder) nextLone() error {
	if len(d.rest) == 0 {
		return io.EOF
	}
	datum, end, err := format.CutDelimited(d.rest, d.Row.Number+1)
	if err != nil {
		return err
	}
	d.current, d.rest = d.rest[:end], d.rest[end:]
	return d.readLone(datum)
}

// readLone reads a row that must take up all of datum.
func (d *decoder) readLone(datum []byte) error {
	d.data = datum
	d.readRow(d.file.schema)
	if len(d.data) > 0 {
		d.Row.Fault = faultDatum
	}
	if d.Budget < 0 {
		return typed.ErrExpansion
	}
	return nil
}

func (d *decoder) nextInBlock() (err error) {
	for d.left == 0 {
		if len(d.rest) == 0 {
			return io.EOF
		}
		var size int
		d.data, d.left, size, err = d.file.readBlock(d.rest, d.Options.MaxBatchBytes-d.unpacked)
		if errors.Is(err, errBlockTooLarge) {
			return &format.Error{Row: d.Row.Number + 1, Message: fmt.Sprintf(
				"the Avro file is over %d bytes once decompressed; load it with sluice send, which cuts it into batches", d.Options.MaxBatchBytes)}
		} else if err != nil {
			return err
		}
		d.rest, d.unpacked = d.rest[size:], d.unpacked+len(d.data)
		d.AllowInput(len(d.data), d.unpacked)
		d.ahead.rowsAreLarge = false
	}
	d.left--
	d.current, err = d.readInBlock(d.file.schema, d.left == 0)
	return err
}

// readInBlock reads a row of a block, and returns its datum.
func (r *datumReader) readInBlock(s *rowSchema, last bool) ([]byte, error) {
	before := r.data
	switch r.readRow(s); {
	case r.Budget < 0:
		return nil, typed.ErrExpansion
	case r.lost && r.Fault.Code == format.CodeTooDeep:
		return nil, &format.Error{Row: r.Row.Number, Message: r.Fault.Message}
	case r.lost, last && len(r.data) > 0:
		return nil, &format.Error{Row: r.Row.Number, Message: "the bytes do not match the Avro file's schema, so the file is damaged; write it again"}
	}
	return before[:len(before)-len(r.data)], nil
}

// repeatedSchemaBytes is the size up to which a container's schema is repeated in each Original.
const repeatedSchemaBytes = 512

// Original is a container of one row, or a lone datum if the batch has those or its schema is large.
func (d *decoder) Original() []byte {
	switch {
	case d.lone:
		return d.current
	case len(d.file.schema.source) > repeatedSchemaBytes:
		d.original = format.AppendDelimited(d.original[:0], d.current)
	default:
		d.original = appendContainer(d.original[:0], d.file.schema, d.current, 1)
	}
	return d.original
}

// OriginalSpec has the schema if Original does not.
func (d *decoder) OriginalSpec() format.Spec {
	spec := d.spec
	if !d.lone && len(d.file.schema.source) > repeatedSchemaBytes {
		spec.Schema = d.file.schema.source
	}
	return spec
}
