package csv

// A record is regular if it ends in LF or CRLF, has no CR without an LF, has as many cells as the header, and has quotes only
// around whole cells and, doubled, within those. Nearly all records are, and many can be cut into cells at once.

// A recordForm is the part of that rule which depends on the table.
type recordForm struct {
	width     int
	delimiter byte
	oneLine   bool // no line break may be within quotes
}

// endsSlack is how many more indexes than it reports a search for cell ends may write.
const endsSlack = 64 + 8

// findCellEnds reads at most so many regular records from text[from] on, and returns how many. It fills ends with the
// index of the delimiter or LF after each of their cells. ends must have room for endsSlack more.
func findCellEnds(text []byte, from int, form recordForm, most int, ends []uint32) (records int) {
	if canUseAssembly {
		return findCellEndsAVX2(text, from, form, most, ends)
	}
	for at, n := from, 0; records < most; records++ {
		for column := 1; column <= form.width; column++ {
			end, regular := form.cellEnd(text, at)
			if !regular || (text[end] == '\n') != (column == form.width) {
				return records
			}
			ends[n] = uint32(end)
			at, n = end+1, n+1
		}
	}
	return records
}

// cellEnd returns the index of the delimiter or LF after the cell at i.
func (f recordForm) cellEnd(text []byte, i int) (end int, regular bool) {
	quoted := false
	for end = i; end < len(text); end++ {
		c, afterQuote := text[end], end > i && text[end-1] == '"'
		switch {
		case c == '\r':
			if end+1 == len(text) || text[end+1] != '\n' {
				return 0, false
			}
		case quoted:
			if c == '\n' && f.oneLine {
				return 0, false
			}
			quoted = c != '"'
		case c == '\n' || c == f.delimiter:
			return end, true
		case c == '"' && (end == i || afterQuote):
			quoted = true
		case c == '"' || afterQuote:
			return 0, false
		}
	}
	return 0, false
}
