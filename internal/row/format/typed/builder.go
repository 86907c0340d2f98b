// Package typed holds what the formats with a schema have in common: a Builder that turns their numbers, times
// and decimals into a row's values, and a cache of compiled schemas.
package typed

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/schema"
)

var (
	faultPrecision = &format.Fault{Code: "out_of_range", Message: "has far more digits than its decimal type declares"}
	faultYear      = &format.Fault{Code: "out_of_range", Message: "is not within the years 1 to 9999; check the unit of the count"}
	// FaultClock refuses a time of day that is out of range.
	FaultClock = &format.Fault{Code: "out_of_range", Message: "is not a time of day; check the unit of the count"}

	// ErrExpansion gives up a batch that has used up its Budget.
	ErrExpansion = &format.Error{Message: "the rows grow over a thousandfold when they are decoded, or pass 16 times the limit on a batch; " +
		"send fewer at once, without long runs of empty values"}
)

// Builder makes the values of a row from a binary encoding. It bounds the size of each row and of the whole
// batch, since under a schema very few bytes of input can stand for a great deal of output.
type Builder struct {
	Row     format.Row
	Arena   format.Arena
	Scratch []byte // the scalar being written into a nested value
	Options format.Options
	Fault   *format.Fault // the first in the row
	Field   []byte        // the name of the field being read
	Size    int           // of the row so far, in bytes
	Budget  int           // bytes of values that the batch may still decode to

	// LongNumbers is set when AppendScalar writes what may hold a number that a VARIANT would change.
	LongNumbers bool

	tooLarge   *format.Fault // for Options.MaxRowBytes. It is made beforehand so that Spend can be inlined
	wide, span big.Int       // scratch for decimals
	day        day
	spare      []byte // Scratch, while that is the arena's tail
}

// StartBatch sets the limits, and gives the batch its first budget.
func (b *Builder) StartBatch(o format.Options) {
	const firstBudget = 8 << 20 // twice the largest row that can be allowed
	if b.tooLarge == nil || o.MaxRowBytes != b.Options.MaxRowBytes {
		b.tooLarge = &format.Fault{Code: format.CodeRowTooLarge, Message: fmt.Sprintf(
			"the row is over %d bytes once decoded; send less in one row, or raise the limit on a row's size", o.MaxRowBytes)}
	}
	b.Options, b.Budget, b.Row.Number = o, firstBudget, 0
}

// AllowInput raises the budget for n bytes of input, where the batch has had total so far.
func (b *Builder) AllowInput(n, total int) {
	const growth = 1024
	most := 16 * b.Options.MaxBatchBytes / growth
	b.Budget += growth * (min(total, most) - min(total-n, most))
}

// StartRow frees the values of the row before, and numbers the next.
func (b *Builder) StartRow() {
	b.Arena.Reset()
	b.Row.Number++
	b.Fault, b.Field, b.Size = nil, nil, 0
}

// Refuse notes why the row is refused. Reading may go on, to find where the row ends.
func (b *Builder) Refuse(f *format.Fault) {
	if b.Fault == nil {
		b.Fault = &format.Fault{Field: format.ShortName(b.Field), Code: f.Code, Message: f.Message}
	}
}

// Spend counts n more bytes of the row, and reports whether the batch is within its budget.
func (b *Builder) Spend(n int) bool {
	b.Size += n
	if b.Size > b.Options.MaxRowBytes && b.Fault == nil {
		b.Fault = b.tooLarge
	}
	b.Budget -= n
	return b.Budget >= 0
}

// RefuseDepth refuses the row for being nested too deeply.
func (b *Builder) RefuseDepth() {
	if b.Fault == nil {
		s := format.JSONScanner{Problem: format.TooDeep, MaxDepth: b.Options.MaxDepth}
		b.Refuse(s.Explain(0))
	}
}

// AppendScalar writes v into a nested value.
func (b *Builder) AppendScalar(dst []byte, v format.Value) []byte {
	if b.Fault != nil {
		b.Spend(len(v.Data))
		return dst[:0]
	}
	if v.Type == format.String && v.Plain {
		b.Spend(len(v.Data) + len(`""`))
		return append(append(append(dst, '"'), v.Data...), '"')
	}
	start := len(dst)
	dst = b.Options.Forms.AppendJSON(dst, v)
	b.LongNumbers = b.LongNumbers || format.MayHaveLongNumber(v)
	b.Spend(len(dst) - start)
	return dst
}

// AppendName writes a name and its colon into a nested value.
func (b *Builder) AppendName(dst, name []byte) []byte {
	return append(b.AppendScalar(dst, format.Value{Type: format.String, Data: name}), ':')
}

// Scalar returns a value that was appended to b.Scratch[:0]. It is valid until the next is made.
func (b *Builder) Scalar(t format.Type, data []byte) format.Value {
	b.Scratch = data
	return format.Value{Type: t, Data: data}
}

// Keep makes a scalar valid until the next row, copying it out of Scratch if need be.
func (b *Builder) Keep(v format.Value) format.Value {
	if b.Spend(len(v.Data)); len(v.Data) > 0 && len(b.Scratch) > 0 && &v.Data[0] == &b.Scratch[0] {
		v.Data = b.Arena.Keep(append(b.Arena.Tail(), v.Data...))
	}
	return v
}

// SpellInArena has the next scalar made where it will stay, which spares Keep's copy. Pass it to KeepSpelled. No panic
// may come between the two, or later scalars would overwrite the arena's values.
func (b *Builder) SpellInArena() { b.spare, b.Scratch = b.Scratch, b.Arena.Tail() }

// KeepSpelled is Keep for the scalar that was made after SpellInArena.
func (b *Builder) KeepSpelled(v format.Value) format.Value {
	b.Spend(len(v.Data))
	b.Arena.Keep(b.Scratch)
	b.Scratch = b.spare
	v.Data = v.Data[:len(v.Data):len(v.Data)]
	return v
}

// KeepNested makes a value of the JSON that was built on the arena's tail.
func (b *Builder) KeepNested(text []byte) format.Value {
	if b.Fault != nil {
		return format.Value{}
	}
	if text = b.Arena.Keep(text); text[0] == '{' || text[0] == '[' {
		return format.Value{Type: format.TypeOf[text[0]], Data: text}
	}
	v, _ := format.ParseJSON(text, &b.Arena) // It was written here.
	return v
}

// KeepAppended is KeepNested for JSON whose every value AppendScalar has written since LongNumbers was cleared.
func (b *Builder) KeepAppended(text []byte) format.Value {
	v := b.KeepNested(text)
	if v.Type == format.Object || v.Type == format.Array {
		v.Plain = !b.LongNumbers
	}
	return v
}

// Integer returns n as a Number, valid until the next scalar is made.
func (b *Builder) Integer(n int64) format.Value {
	return b.Scalar(format.Number, strconv.AppendInt(b.Scratch[:0], n, 10))
}

// Text returns data as a String, and refuses the row if it is not UTF-8.
func (b *Builder) Text(data []byte) format.Value {
	plain := format.IsPlainASCII(data)
	if !plain && !utf8.Valid(data) {
		b.Refuse(format.FaultBadText)
	}
	return format.Value{Type: format.String, Data: data, Plain: plain}
}

// Float gives the fewest digits that identify f among the floats of its size, so a 32-bit 1.1 stays 1.1.
func (b *Builder) Float(f float64, bits int) format.Value {
	text := b.Scratch[:0]
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		text = append(text, "Infinity"...)
	case math.IsInf(f, -1):
		text = append(text, "-Infinity"...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		text = strconv.AppendFloat(text, f, 'e', -1, bits)
	default:
		text = strconv.AppendFloat(text, f, 'f', -1, bits)
	}
	return b.Scalar(format.Float, text)
}

// ReleaseRow drops what points into the batch, and reports whether the buffers are small enough to keep.
func (b *Builder) ReleaseRow() (keep bool) {
	clear(b.Row.Fields[:cap(b.Row.Fields)])
	return cap(b.Row.Fields) <= format.KeptFields && b.Arena.Cap() <= format.KeptBytes
}

// WholeNumber holds any long. An int gets it too, since a later schema may promote the field.
var WholeNumber = schema.Type{Kind: schema.Number, Precision: 19}
