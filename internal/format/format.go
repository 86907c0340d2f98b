// Package format reads the bytes of a batch as rows. A Decoder yields a reusable typed view of each row
// without allocating for it, and checks all it reads: whatever is in a Row is well formed.
//
// A fault in one row refuses that row alone. When a fault leaves it unclear where rows begin and end, the
// batch is unreadable as a whole, and nothing read from it may be kept.
package format

import "fmt"

// Kind is a format of batches.
type Kind uint8

// The formats. Their numbers are stored with dead letters.
const (
	JSON Kind = iota // one object a line, objects spread over lines, or an array of objects
	CSV
	TSV
	Avro
	Protobuf
)

func (k Kind) String() string {
	if names := [...]string{"json", "csv", "tsv", "avro", "protobuf"}; int(k) < len(names) {
		return names[k]
	}
	return fmt.Sprintf("format %d", uint8(k))
}

// Spec is what a batch says of itself.
type Spec struct {
	Kind       Kind
	Descriptor []byte // Protobuf: a FileDescriptorSet
	Message    string // Protobuf: the full name of a row's message
}

// The limits that a zero in Options stands for.
const (
	DefaultMaxRowBytes = 3 << 20
	DefaultMaxDepth    = 128
)

// Options is what a stream's settings say about reading its batches.
type Options struct {
	RowsAt      string // JSON: the dotted path, within each object, of the array that holds the rows
	MaxRowBytes int
	MaxDepth    int // levels of nesting, of which the row is the first
}

// WithDefaults fills in the limits that are zero.
func (o Options) WithDefaults() Options {
	if o.MaxRowBytes <= 0 {
		o.MaxRowBytes = DefaultMaxRowBytes
	}
	if o.MaxDepth <= 0 {
		o.MaxDepth = DefaultMaxDepth
	}
	return o
}

// Error says that a batch is unreadable as a whole. Its message names the cause and the remedy.
type Error struct {
	Row     int // where reading stopped, or 0
	Message string
}

func (e *Error) Error() string {
	if e.Row > 0 {
		return fmt.Sprintf("row %d: %s", e.Row, e.Message)
	}
	return e.Message
}

// Decoder reads batches of one format. It keeps its buffers from batch to batch, and serves one goroutine.
type Decoder interface {
	// Reset starts on a batch, which must not change while it is read. An error is an *Error.
	Reset(data []byte, spec Spec, o Options) error
	// Next returns the next row, which may carry a Fault; io.EOF after the last; or an *Error.
	Next() (*Row, error)
	// Original returns the current row as a complete batch of one, which yields the same row or fault under
	// the same Spec, with no RowsAt. It is valid until Next.
	Original() []byte
	// Release drops every reference to the batch, and any buffer that an unusual batch made large.
	Release()
}

func newDecoder(k Kind) Decoder {
	if k == JSON {
		return new(jsonDecoder)
	}
	return nil
}

// Decoders keeps one Decoder of each format for reuse. The zero value is ready to use.
type Decoders struct{ byKind [Protobuf + 1]Decoder }

// Open returns a Decoder that stands before the first row of data. An error is an *Error.
func (d *Decoders) Open(data []byte, spec Spec, o Options) (Decoder, error) {
	if int(spec.Kind) < len(d.byKind) && d.byKind[spec.Kind] == nil {
		d.byKind[spec.Kind] = newDecoder(spec.Kind)
	}
	if int(spec.Kind) >= len(d.byKind) || d.byKind[spec.Kind] == nil {
		return nil, &Error{Message: fmt.Sprintf("%s is not a format that this gateway reads; send JSON", spec.Kind)}
	}
	dec := d.byKind[spec.Kind]
	if err := dec.Reset(data, spec, o.WithDefaults()); err != nil {
		dec.Release()
		return nil, err
	}
	return dec, nil
}
