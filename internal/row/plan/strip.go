package plan

import (
	"slices"

	"github.com/sluice/sluice/internal/row/cast"
	"github.com/sluice/sluice/internal/row/format"
)

// A strip is what one column adds to the line of each row of a block: its lead, the row's span, and perhaps a quote.
// The assembly checks no bounds, so it relies on what is said here of data and longest, and on strips.room.
type strip struct {
	lead    [paddedLeadBytes]byte
	leadLen int
	quotes  int    // how many follow the value: 0 or 1
	data    []byte // with capacity for format.SpareBytes after each span
	spans   []format.Span
	absent  format.RowSet // the rows to which it adds nothing
	longest int           // no span is longer
}

// strips is the scratch space for a block.
type strips struct {
	all   []strip
	room  int // enough for any row's line, and for what joinStrips may write past its end
	arena format.Arena
	spans []format.Span
}

// release lets go of the batch.
func (s *strips) release() {
	if s.arena.Cap() > format.KeptBytes {
		s.arena = format.Arena{}
	}
	clear(s.all[:cap(s.all)])
}

// makeStrips makes a strip of each column, and returns the rows that must be read by themselves.
func (r *Runner) makeStrips(block *format.Block) (apart format.RowSet) {
	s, pairs := &r.strips, r.binding.pairs
	s.arena.Reset()
	s.all = slices.Grow(s.all[:0], len(pairs))[:len(pairs)]
	s.spans = slices.Grow(s.spans[:0], len(pairs)*block.Rows)[:len(pairs)*block.Rows]
	s.room, apart = format.SpareBytes, block.Apart
	for i, pair := range pairs {
		out := &s.all[i]
		*out = strip{spans: s.spans[i*block.Rows:][:block.Rows]}
		if !r.takeShortcut(out, pair, block, apart) {
			apart = r.spellStrip(out, pairs[i:i+1], block, apart)
		}
		s.room += out.leadLen + out.longest + out.quotes
	}
	return apart
}

// takeShortcut makes a column's strip if its shortcut in fitColumns takes the values of all the rows that are not apart.
func (r *Runner) takeShortcut(out *strip, pair pair, block *format.Block, apart format.RowSet) bool {
	c, v, arena := pair.column, &block.Vectors[pair.field], &r.strips.arena
	omitsNull := c.missing == nil && c.Default == ""
	if len(c.lead) >= len(out.lead) || v.Nulls&^apart != 0 && !omitsNull {
		return false
	}
	filled := format.FirstRows(block.Rows) &^ v.Nulls &^ apart
	longest, end := v.Extent()
	quoted, held := c.holdsAsSpelled(v, filled, longest)
	switch {
	case !held:
		if v.Type != format.String || !r.takesISO(c, &block.Row.Fields[pair.field]) || !out.copyISO(c, v, filled, arena) {
			return false
		}
		longest += len("+00:00")
	case v.Doubled&filled != 0:
		out.copyValues(v, filled, arena)
		format.EscapeDoubled(out.data)
	case end+format.SpareBytes > cap(v.Data):
		out.copyValues(v, filled, arena)
	default:
		out.data, out.spans = v.Data, v.Spans
	}
	out.leadLen, out.absent, out.longest = copy(out.lead[:], c.lead), v.Nulls, longest
	if quoted {
		out.lead[out.leadLen] = '"'
		out.leadLen, out.quotes = out.leadLen+1, 1
	}
	return true
}

// holdsAsSpelled reports whether the column's shortcut in fitColumns would write some rows of v as they are, and
// whether in quotes. No value has more than longest bytes.
func (c *column) holdsAsSpelled(v *format.Vector, rows format.RowSet, longest int) (quoted, held bool) {
	plain := rows&^v.Plain == 0
	switch c.shortcut {
	case textShortcut:
		return true, plain && v.Type == format.String && longest <= c.maxLength
	case numberShortcut:
		return false, c.holdsNumbers(v, rows)
	case timeShortcut:
		return true, plain && c.asSpelled>>v.Type&1 == 1
	case boolShortcut:
		return false, v.Type == format.Bool || v.Kind().Untyped() && areBooleans(v, rows)
	case nestedShortcut:
		isText := v.Type == format.String && !c.Widenable()
		return isText, plain && (isText || v.Type == format.Object || v.Type == format.Array)
	}
	return false, false
}

func (c *column) holdsNumbers(v *format.Vector, rows format.RowSet) bool {
	number := v.Kind()
	if number.Type != format.Number && !number.UsesDecimalPoint() {
		return false
	}
	precision, scale := c.Type.Precision, c.Type.Scale
	for row := range rows.All() {
		if d, ok := format.ReadShortDecimal(v.Data, v.Spans[row]); ok && d.Whole <= precision-scale && d.Decimals <= scale {
			continue
		}
		number.Data = v.Bytes(row)
		if number.Type != format.Number && !number.IsPlainNumeral() || !cast.PlainFits(number.Data, precision, scale) {
			return false
		}
	}
	return true
}

func areBooleans(v *format.Vector, rows format.RowSet) bool {
	// The last four bytes are compared with those of the word of that length, which takes no branch on the value.
	firsts, lasts := [2]byte{'t', 'f'}, [2][4]byte{{'t', 'r', 'u', 'e'}, {'a', 'l', 's', 'e'}}
	for row := range rows.All() {
		text := v.Bytes(row)
		if i := uint(len(text) - len("true")); i > 1 || text[0] != firsts[i] || [4]byte(text[i:]) != lasts[i] {
			return false
		}
	}
	return true
}

// copyValues gives the strip its own copy of some rows of v, one after another.
func (s *strip) copyValues(v *format.Vector, rows format.RowSet, arena *format.Arena) {
	text := arena.Tail()
	clear(s.spans)
	for row := range rows.All() {
		start := len(text)
		text = append(text, v.Bytes(row)...)
		s.spans[row] = format.Span{Start: uint32(start), End: uint32(len(text))}
	}
	s.keep(text, arena)
}

// copyISO is copyValues for dates or timestamps that cast.AppendISO takes. It reports whether they all are.
func (s *strip) copyISO(c *column, v *format.Vector, rows format.RowSet, arena *format.Arena) bool {
	text := arena.Tail()
	clear(s.spans)
	for row := range rows.All() {
		start := len(text)
		var ok bool
		if text, ok = cast.AppendISO(text, v.Bytes(row), c.Type.Kind, c.Type.Scale); !ok {
			return false
		}
		s.spans[row] = format.Span{Start: uint32(start), End: uint32(len(text))}
	}
	s.keep(text, arena)
	return true
}

// keep gives the strip text that was built on the arena's tail, with spare bytes after it.
func (s *strip) keep(text []byte, arena *format.Arena) {
	s.data = arena.Keep(append(text, make([]byte, format.SpareBytes)...))
}

// spellStrip takes the values of a column, which is the only pair, through fitColumns one by one. It passes over the
// rows in apart, and returns that with those whose value has a fault or needs a change.
func (r *Runner) spellStrip(out *strip, only []pair, block *format.Block, apart format.RowSet) format.RowSet {
	fields, v := block.Row.Fields, &block.Vectors[only[0].field]
	field, text := &fields[only[0].field], r.strips.arena.Tail()
	r.wants = r.wants[:0]
	for row := range out.spans {
		start := len(text)
		if !apart.Has(row) {
			r.caster.Arena.Reset()
			field.Value = v.Value(row, &r.caster.Arena)
			var fault *format.Fault
			if text, fault = r.fitColumns(text, only, fields); fault != nil || len(r.wants) > 0 {
				text, r.wants = text[:start], r.wants[:0]
				apart.Add(row)
			}
		}
		out.spans[row] = format.Span{Start: uint32(start), End: uint32(len(text))}
		out.longest = max(out.longest, len(text)-start)
	}
	out.keep(text, &r.strips.arena)
	return apart
}

// appendStrips does for a row of the block what fit does for any, unless its line would be too long.
func (r *Runner) appendStrips(row int) bool {
	start := len(r.lines)
	r.lines = slices.Grow(r.lines, r.strips.room)
	size := joinStrips(r.lines[start:start+r.strips.room], r.strips.all, row)
	if size+1 > r.plan.options.Format.MaxRowBytes {
		return false
	}
	r.lines = r.lines[:start+size]
	return true
}

// joinStrips writes what each strip has for a row, and returns how many bytes that makes.
func joinStrips(line []byte, strips []strip, row int) (size int) {
	if canUseAssembly {
		return joinStripsAVX2(line, strips, row)
	}
	line = line[:0]
	for i := range strips {
		if s := &strips[i]; !s.absent.Has(row) {
			line = append(line, s.lead[:s.leadLen]...)
			line = append(line, s.data[s.spans[row].Start:s.spans[row].End]...)
			line = append(line, '"')[:len(line)+s.quotes]
		}
	}
	return len(line)
}
