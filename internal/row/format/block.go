package format

import (
	"iter"
	"math/bits"
	"slices"
)

// A BlockDecoder is a Decoder that can also show the rows that lie ahead a column at a time. Formats whose rows all
// have the same fields do so, because whatever holds for a whole column then needs no look for each row.
type BlockDecoder interface {
	Decoder
	// PeekBlock returns rows that Next would yield next, or nil if it has none to show. The Block is valid until all
	// of its rows have been passed, each by Skip or by one call of Next, and that must happen before the next
	// PeekBlock. An error is the one that Next would return.
	PeekBlock() (*Block, error)
	// Skip passes the next n rows of the Block.
	Skip(n int)
}

// A Block is a run of rows, held a column at a time.
type Block struct {
	// Row has the first row's Number, and what all the rows share, such as the names of their Fields. The values of
	// those Fields mean nothing, and the caller may overwrite them.
	Row     Row
	Vectors []Vector // one for each field
	Rows    int
	// Apart is the rows that only Next can yield, such as those with a fault. Their values here mean nothing.
	Apart RowSet
	// Offsets, unless it is empty, has how far each row's Number is past the first's. Otherwise they are consecutive.
	Offsets []int
}

// Number returns the Number of a row.
func (b *Block) Number(row int) int {
	if len(b.Offsets) > 0 {
		return b.Row.Number + b.Offsets[row]
	}
	return b.Row.Number + row
}

const (
	// MaxBlockRows is the most rows of any Block, and so of a RowSet.
	MaxBlockRows = 64
	// LeastBlockRows is how many rows a Block needs to repay the work for each of its columns. The rows of a smaller
	// one are best read with Next.
	LeastBlockRows = 4
)

// BlockRows returns how many rows of so many fields fit a Block that is to stay in the processor's cache. It is zero
// if that is fewer than LeastBlockRows.
func BlockRows(fields int) int {
	rows := min(MaxBlockRows, KeptFields/max(fields, 1))
	if rows < LeastBlockRows {
		return 0
	}
	return rows
}

// A RowSet is some of a Block's rows, with the first row as the lowest bit.
type RowSet uint64

// FirstRows returns the set of the first n rows.
func FirstRows(n int) RowSet { return 1<<n - 1 }

// Has reports whether a row is in the set.
func (s RowSet) Has(row int) bool { return s>>(uint(row)%64)&1 == 1 }

// Add puts a row in the set.
func (s *RowSet) Add(row int) { *s |= 1 << (uint(row) % 64) }

// Len returns the number of rows in the set.
func (s RowSet) Len() int { return bits.OnesCount64(uint64(s)) }

// First returns the first row of a set that has any.
func (s RowSet) First() int { return bits.TrailingZeros64(uint64(s)) }

// All yields the rows in order.
func (s RowSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for s != 0 && yield(s.First()) {
			s &= s - 1
		}
	}
}

// A Span is where a value lies in a buffer.
type Span struct{ Start, End uint32 }

// Len returns the value's length in bytes.
func (s Span) Len() int { return int(s.End - s.Start) }

// SpareBytes is how far past the end of a value a reader may look, so that it can copy in steps of a fixed size.
const SpareBytes = 64

// A Vector is the values that one field has in the rows of a Block.
type Vector struct {
	Type Type // of each value that is not null
	Cell Cell // of the same
	// Data holds the values. If it has capacity for SpareBytes after each, they can be used where they lie.
	Data  []byte
	Spans []Span // one for each row. Each lies within Data, even that of a null
	Nulls RowSet
	// Plain is the values for which Value.Plain holds, or would hold but for the quotes of those in Doubled.
	Plain RowSet
	// Doubled is the text in which each quote is still written twice, as in CSV.
	Doubled RowSet
}

// Kind returns a Value with the Type and Cell that the vector's values have, and no Data.
func (v *Vector) Kind() Value { return Value{Type: v.Type, Cell: v.Cell} }

// Bytes returns what a row's span holds.
func (v *Vector) Bytes(row int) []byte {
	s := v.Spans[row]
	return v.Data[s.Start:s.End:s.End]
}

// Value returns a row's value, for which it may use a.
func (v *Vector) Value(row int, a *Arena) Value {
	switch {
	case v.Nulls.Has(row):
		return Value{}
	case v.Doubled.Has(row):
		return Value{Type: v.Type, Cell: v.Cell, Data: a.Keep(AppendUndoubled(a.Tail(), v.Bytes(row)))}
	}
	return Value{Type: v.Type, Cell: v.Cell, Data: v.Bytes(row), Plain: v.Plain.Has(row)}
}

// Extent returns the length of the longest span, and the greatest end of any.
func (v *Vector) Extent() (longest, end int) {
	for _, s := range v.Spans {
		longest, end = max(longest, s.Len()), max(end, int(s.End))
	}
	return longest, end
}

// AppendUndoubled copies text in which every quote is doubled, with one quote for each pair. It takes no branch on a
// byte, since the places of quotes cannot be foreseen.
func AppendUndoubled(dst, doubled []byte) []byte {
	n, inPair := len(dst), 0
	dst = slices.Grow(dst, len(doubled))[:n+len(doubled)]
	for _, c := range doubled {
		dst[n] = c
		inPair ^= int(isQuote[c])
		n += 1 - inPair
	}
	return dst[:n]
}

var isQuote = [256]uint8{'"': 1}
