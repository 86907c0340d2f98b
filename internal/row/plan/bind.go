package plan

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

// columnSet is a set of columns, by their places in the table.
type columnSet []uint64

// newColumnSet returns an empty set for a table of n columns, reusing old.
func newColumnSet(old columnSet, n int) columnSet {
	s := slices.Grow(old[:0], n/64+1)[:n/64+1]
	clear(s)
	return s
}

func (s columnSet) add(i int)      { s[uint(i)/64] |= 1 << (uint(i) % 64) }
func (s columnSet) has(i int) bool { return s[uint(i)/64]&(1<<(uint(i)%64)) != 0 }

// nameCache remembers the columns of the spellings that producers use, which spares applying the naming
// rule to every field of rows whose order of names keeps changing.
type nameCache struct {
	entries *[1024]cachedName
	ruled   []byte
}

type cachedName struct {
	plan   uint64
	head   format.NameKey
	column int32
	match  match
	length uint8
	tail   [34]byte // the rest of a name that is longer than its head
}

func (c *nameCache) find(p *Plan, name []byte) (int, match) {
	if c.entries == nil {
		c.entries = new([1024]cachedName)
	}
	const ways = 4
	head, hash := format.HashName(name)
	var e *cachedName
	for way := range uint32(ways) {
		if e = &c.entries[(hash+way)%uint32(len(c.entries))]; e.plan != p.id {
			break
		}
		if e.head == head && int(e.length) == len(name) && (len(name) <= format.ShortNameBytes ||
			string(e.tail[:len(name)-format.ShortNameBytes]) == string(name[format.ShortNameBytes:])) {
			return int(e.column), e.match
		}
	}
	column, found := p.find(name, &c.ruled), sameField
	if column != noColumn {
		found = p.match(&p.columns[column], name, &c.ruled)
	}
	if tail := name[min(len(name), format.ShortNameBytes):]; len(tail) <= len(e.tail) {
		e.plan, e.head, e.column, e.length = p.id, head, int32(column), uint8(len(name))
		e.match = found
		copy(e.tail[:], tail)
	}
	return column, found
}

// pair is a column and the field that fills it.
type pair struct {
	column *column
	field  int
}

// binding is how a row's names meet the table. It serves for as long as rows keep their Shape.
type binding struct {
	shape uint64
	// pairs is in the table's order, whatever the row's: lines that are alike compress better and faster.
	pairs     []pair
	newFields []int  // fields that have no column
	unstamped []int  // columns left out that default to the current time
	claims    []pair // columns that must record their field before they take its values
	fault     *format.Fault

	names   nameCache
	present columnSet
	fieldOf []int // by column; meaningful for those present
}

func (b *binding) serves(row *format.Row) bool { return row.Shape != 0 && row.Shape == b.shape }

func (b *binding) bind(p *Plan, row *format.Row) {
	b.shape, b.fault = row.Shape, nil
	b.pairs, b.newFields, b.unstamped = b.pairs[:0], b.newFields[:0], b.unstamped[:0]
	b.claims = b.claims[:0]
	b.present = newColumnSet(b.present, len(p.columns))
	b.fieldOf = slices.Grow(b.fieldOf[:0], len(p.columns))[:len(p.columns)]
	for f := range row.Fields {
		i, match := b.names.find(p, row.Fields[f].Name)
		switch {
		case i == noColumn || i == p.keepIn:
			b.newFields = append(b.newFields, f)
		case b.present.has(i):
			b.fault = twoNames(p.columns[i].Name, row.Fields[b.fieldOf[i]].Name, row.Fields[f].Name)
			return
		case match == otherField:
			b.fault = otherFieldFault(&p.columns[i], row.Fields[f].Name)
			return
		default:
			if match == unclaimed {
				b.claims = append(b.claims, pair{&p.columns[i], f})
			}
			b.present.add(i)
			b.fieldOf[i] = f
		}
	}
	for w, present := range b.present {
		if absent := p.needed[w] &^ present; absent != 0 && b.fault == nil {
			b.fault = p.columns[w*64+bits.TrailingZeros64(absent)].missing
		}
		for set := p.clocked[w] &^ present; set != 0; set &= set - 1 {
			b.unstamped = append(b.unstamped, w*64+bits.TrailingZeros64(set))
		}
		for ; present != 0; present &= present - 1 {
			if i := w*64 + bits.TrailingZeros64(present); p.columns[i].role != fromGateway {
				b.pairs = append(b.pairs, pair{&p.columns[i], b.fieldOf[i]})
			}
		}
	}
	// A misspelt name is the likeliest reason for a missing one, so it is the one to report.
	if len(b.newFields) > 0 && p.options.OnNewField == Reject {
		b.fault = unknownField(row.Fields[b.newFields[0]].Name)
	}
}

func twoNames(column string, first, second []byte) *format.Fault {
	return &format.Fault{Field: column, Code: CodeDuplicateField, Message: fmt.Sprintf(
		"the fields %q and %q both belong to this column; send one, or rename one in a transform", format.ShortName(first), format.ShortName(second))}
}

func unknownField(name []byte) *format.Fault {
	return &format.Fault{Field: columnLabel(name), Code: CodeUnknownField,
		Message: "the table has no such column; add it, or set on_new_field to add, ignore or keep_in"}
}
