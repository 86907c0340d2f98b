package csv

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

const (
	// sampleRecords is how many records the delimiter and the header are told from, and mostAbove how many of them
	// may stand above the header.
	sampleRecords = 64
	mostAbove     = 30
)

// start is where a table begins in its file.
type start struct {
	delimiter byte
	at, line  int   // of the header
	above     []int // the lines that are passed over before it
	units     int   // the line of units below it, or 0
	// doubt, if set, says why the file has no one reading.
	doubt *format.Error
}

// openTable finds the table in the text of a whole file, and leaves s on its header. found is false if there are
// only blank lines. delimiter is the stream's setting, or empty.
func openTable(s *scanner, text []byte, kind format.Kind, delimiter string) (table start, found bool, err error) {
	if format.HasPrefix(text, "```") {
		return table, false, &format.Error{Row: 1, Message: "the table is inside a Markdown code fence; remove the lines that begin with ```"}
	}
	if line, stated := parseSepLine(text); stated {
		table = start{delimiter: line.delimiter, at: afterBreak(text, format.NextBreak(text, 0)), line: 2}
		if records := sample(s, text, table); len(records) > 0 && !line.hasNotation {
			table.units = unitsLine(records)
		}
	} else {
		table = findTable(s, text, kind, delimiter)
	}
	if found, err = s.seekHeader(text, table); !found {
		return table, false, err
	}
	if table.doubt != nil {
		return table, false, table.doubt
	}
	return table, true, nil
}

// seekHeader moves to the first record from table.at on that is not blank, and checks that it can be a header.
func (s *scanner) seekHeader(text []byte, table start) (found bool, err error) {
	s.reset(text, table.delimiter, table.at, table.line)
	if !s.nextFilled() {
		return false, nil
	}
	line := bytes.TrimSpace(s.text[s.start:s.end])
	problem := ""
	switch {
	case format.HasPrefix(line, `{"`) || format.HasPrefix(line, `[{`) || string(line) == "{" || string(line) == "[":
		problem = "this is JSON, not a table; send it with Content-Type: application/json, or from a file named .json"
	case bytes.IndexByte(line, 0) >= 0:
		problem = "this is not text; send CSV as UTF-8"
	case s.broken || s.leavesQuoteOpen():
		problem = "in the header, " + faultBrokenQuote.Message
	case len(s.cells) > maxCells:
		problem = fmt.Sprintf("the header has over %d cells; check that lines end in line breaks", maxCells)
	default:
		s.setWidth(len(s.cells))
		return true, nil
	}
	return false, &format.Error{Row: s.number, Message: problem}
}

// leavesQuoteOpen reports whether a cell that was taken as text begins a quote
// that a later line could close. A header must not, since it is put above other
// lines in a file's pieces and in dead letters.
func (s *scanner) leavesQuoteOpen() bool {
	return slices.ContainsFunc(s.cells, func(c cell) bool {
		text := bytes.TrimLeft(s.text[c.start:c.end], " ")
		return !c.quoted && format.HasPrefix(text, `"`) && bytes.Count(text, []byte{'"'})%2 == 1
	})
}

// record is one of a file's first records that is not blank.
type record struct {
	at, line int
	cells    [][]byte // without the spaces around them
	filled   int      // how many are not empty
	apart    bool     // a blank line follows
	prose    bool     // a space follows each delimiter, as in a sentence
	// values says of each cell whether isValue holds. That is slow, so isValueAt works it out only for those that need it.
	values []struct{ known, isValue bool }
}

func sample(s *scanner, text []byte, from start) (records []*record) {
	s.reset(text, from.delimiter, from.at, from.line)
	made, spareCells := make([]record, sampleRecords), [][]byte(nil) // They spare each record two allocations.
	for len(records) < sampleRecords && (s.pos <= format.SampleBytes || len(records) < 2) && s.next() {
		if s.blank() {
			if len(records) > 0 {
				records[len(records)-1].apart = true
			}
			continue
		}
		if len(spareCells) < len(s.cells) {
			spareCells = make([][]byte, max(len(s.cells), 256))
		}
		r := &made[len(records)]
		*r = record{at: s.start, line: s.number, cells: spareCells[:len(s.cells):len(s.cells)]}
		spareCells = spareCells[len(s.cells):]
		spaced := 0
		for i, c := range s.cells {
			r.cells[i] = s.trimmed(i)
			if len(r.cells[i]) == 0 {
				continue
			}
			r.filled++
			if i > 0 && (text[c.start] == ' ' || c.quoted && text[c.start-2] == ' ') {
				spaced++
			}
		}
		r.prose = r.filled > 1 && spaced == r.filled-1
		records = append(records, r)
		s.gridWidth = len(s.cells)
	}
	return records
}

func (r *record) cell(i int) []byte {
	if i < len(r.cells) {
		return r.cells[i]
	}
	return nil
}

func (r *record) isValueAt(i int) bool {
	if len(r.cell(i)) == 0 {
		return false
	}
	if r.values == nil {
		r.values = make([]struct{ known, isValue bool }, len(r.cells))
	}
	v := &r.values[i]
	if !v.known {
		v.known, v.isValue = true, isValue(r.cells[i])
	}
	return v.isValue
}

func (r *record) isComment() bool { return format.HasPrefix(r.cell(0), "#") }

// isPacked reports whether no empty cell comes before a filled one.
func (r *record) isPacked() bool {
	return !slices.ContainsFunc(r.cells[:r.filled], func(cell []byte) bool { return len(cell) == 0 })
}

func (r *record) hasPhrase() bool {
	return slices.ContainsFunc(r.cells, func(cell []byte) bool { return bytes.IndexByte(cell, ' ') >= 0 })
}

// holdsValues reports whether a column of rows is one of numbers, dates or the like.
func holdsValues(rows []*record, column int) bool {
	values, words := 0, 0
	for i, r := range rows {
		if r.isValueAt(column) {
			values++
		} else if !isGap(r.cell(column)) {
			words++
		}
		if values+len(rows)-1-i < 2*words { // The other rows cannot make up for the words.
			return false
		}
		if 3*values >= 2*len(rows) { // Nor can they outweigh the values.
			return true
		}
	}
	return values > 0 && values >= 2*words && 2*values >= len(rows)
}

// couldName reports whether r has no cell that is data. A year may name a column, unless that is a column of years.
func (r *record) couldName(rows []*record) bool {
	for i, cell := range r.cells {
		namedByYear := i > 0 && isYear(cell) && (len(rows) == 0 || slices.ContainsFunc(rows, func(row *record) bool { return !isYear(row.cell(i)) }))
		if r.isValueAt(i) && !namedByYear {
			return false
		}
	}
	return true
}

// contrast counts the columns of values in rows, and those of them in which r has a word, as a header would.
func (r *record) contrast(rows []*record) (named, columns int) {
	for i, cell := range r.cells {
		if holdsValues(rows, i) {
			columns++
			if !isGap(cell) && !r.isValueAt(i) {
				named++
			}
		}
	}
	return named, columns
}

func (r *record) standsOutFrom(rows []*record) bool {
	for i, cell := range r.cells {
		if !isGap(cell) && (!r.isValueAt(i) || isYear(cell)) && holdsValues(rows, i) {
			return true
		}
	}
	return false
}

var digitRuns = regexp.MustCompile(`\d+`)

// blendsInto reports whether r looks like one more of rows: a cell is a code of the same form as all those below it,
// as A-1 is above, or it recurs in its own column.
func (r *record) blendsInto(rows []*record) bool {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row *record) bool { return slices.EqualFunc(row.cells, r.cells, bytes.Equal) })
	for i, cell := range r.cells {
		form := digitRuns.ReplaceAll(cell, []byte("0"))
		isCode := len(rows) > 0 && bytes.IndexByte(form, '0') >= 0 && !isYear(cell)
		for _, row := range rows {
			if len(cell) > 0 && len(r.cells) > 1 && bytes.Equal(row.cell(i), cell) {
				return true
			}
			isCode = isCode && bytes.Equal(digitRuns.ReplaceAll(row.cell(i), []byte("0")), form)
		}
		if isCode {
			return true
		}
	}
	return false
}

func countWide(records []*record, cells int) (n int) {
	for _, r := range records {
		if len(r.cells) == cells {
			n++
		}
	}
	return n
}

// findTable tries each likely delimiter on the first records. Of those that fit equally well the comma is the
// last choice, since it is the one most often found inside cells.
func findTable(s *scanner, text []byte, kind format.Kind, delimiter string) start {
	usual, candidates := byte(','), "\t;|,"
	if delimiter != "" {
		usual, candidates = delimiter[0], delimiter
	} else if kind == TSVKind {
		usual = '\t'
	}
	best := start{delimiter: usual, line: 1}
	var table []*record
	agreeing, width := 0, 0
	for _, candidate := range []byte(candidates) {
		if !splitsAnyHeader(s, text, candidate) {
			continue
		}
		choice := start{delimiter: candidate, line: 1}
		records := sample(s, text, choice)
		if len(records) == 0 {
			continue
		}
		records = choice.passPreamble(records, candidate == usual)
		cells := len(records[0].cells)
		if n := countWide(records, cells); cells > 1 && (n > agreeing || n == agreeing && cells > width) {
			best, table, agreeing, width = choice, records, n, cells
		}
	}
	if table == nil { // One column.
		table = sample(s, text, best)
	}
	if len(table) > 0 && best.doubt == nil {
		best.units = unitsLine(table)
		best.doubt = headerDoubt(table, best)
	}
	return best
}

// splitsAnyHeader reports whether a delimiter splits any of the records that may be the header.
func splitsAnyHeader(s *scanner, text []byte, delimiter byte) bool {
	s.reset(text, delimiter, 0, 1)
	for n := 0; n < mostAbove && s.nextFilled(); n++ {
		if len(s.cells) > 1 {
			return s.start <= format.SampleBytes
		}
	}
	return false
}

// passPreamble finds the header among records, notes it in t, and returns the records from it on. Taking a row for
// the header would lose it and all above it. So the header is the first record, unless a later one is fuller than
// all above it, could name the rows below it, and has above it only lines that cannot belong to the table.
func (t *start) passPreamble(records []*record, usualDelimiter bool) []*record {
	header, fullest := 0, 0
	for i := 1; i < min(len(records)-1, mostAbove); i++ {
		above, r, rows := records[:i], records[i], records[i+1:]
		if last := above[i-1]; !last.isComment() && (!last.prose || r.prose) {
			fullest = max(fullest, last.filled)
		}
		if r.filled <= max(fullest, 1) || r.isComment() || 2*countWide(rows, len(r.cells)) < len(rows) || !r.couldName(rows) {
			continue
		}
		standsOut := r.standsOutFrom(rows)
		switch {
		case above[i-1].apart && isOwnTable(above):
			header = i
			t.doubt = &format.Error{Row: r.line, Message: "a second table seems to begin here; put each table in a file of its own, " +
				"or remove the lines above the header"}
		case isPreamble(above, r, standsOut, usualDelimiter):
			header = i
		case i == 1 && len(above[0].cells) == 1 && !r.prose:
			header = i
			t.doubt = &format.Error{Row: above[0].line, Message: fmt.Sprintf("this line is either a title or the name of the only column, "+
				"whose cells then hold %q; remove a title, or put those cells in quotes", t.delimiter)}
		}
	}
	for _, r := range records[:header] {
		t.above = append(t.above, r.line)
	}
	t.at, t.line = records[header].at, records[header].line
	return records[header:]
}

// isOwnTable reports whether lines above a header are a header and rows themselves, unlike details of the export,
// whose values are of various kinds.
func isOwnTable(above []*record) bool {
	above = slices.DeleteFunc(slices.Clone(above), func(r *record) bool { return r.filled < 2 || r.isComment() })
	if len(above) < 2 || !above[0].couldName(above[1:]) || bytes.HasSuffix(above[0].cell(0), []byte(":")) {
		return false
	}
	rows := above[1:]
	if len(rows) == 1 {
		return slices.ContainsFunc(rows[0].cells, format.IsNumeral)
	}
	return above[0].filled > 2 || !slices.ContainsFunc(rows, func(r *record) bool { return r.isValueAt(1) != rows[0].isValueAt(1) })
}

// isPreamble reports whether the lines above a header are all titles, comments, details of the export or names of
// groups of columns. standsOut says that the header has words over columns of values.
func isPreamble(above []*record, header *record, standsOut, usualDelimiter bool) bool {
	apart := above[len(above)-1].apart
	for _, r := range above {
		asWide := len(r.cells) == len(header.cells)
		indexed := asWide && r.filled == len(r.cells)-1 && len(r.cell(0)) == 0 // as pandas writes a header
		var passed bool
		switch {
		case r.isComment(), r.prose && !header.prose:
			passed = standsOut || apart || !asWide && r.isComment()
		case indexed:
		case r.filled == 1 && r.isPacked():
			// Over nothing but text, a title must be a phrase, and the file must not be sound as one column.
			isTitle := r.hasPhrase() && !header.prose && (usualDelimiter && !asWide || len(above) == 1 && asWide && len(r.cells) > 2)
			passed = standsOut || apart || isTitle
		case asWide && r.isPacked() && r.couldName(nil): // It may be a header whose last columns have no names.
			passed = standsOut && apart
		default:
			passed = apart || standsOut && (!r.isPacked() || 2*r.filled <= header.filled)
		}
		if !passed {
			return false
		}
	}
	return true
}

// unitsLine returns the number of the line below the header if it gives units, or 0. It must have a short or
// bracketed word over some column of values, no value, and nothing over the other columns but words in brackets.
func unitsLine(table []*record) int {
	const longestUnit = 5
	if len(table) < 3 || len(table[0].cells) < 2 || !table[1].couldName(nil) {
		return 0
	}
	r, rows, units := table[1], table[2:], 0
	for i, cell := range r.cells {
		if isGap(cell) {
			continue
		}
		first, last := cell[0], cell[len(cell)-1]
		bracketed := first == '(' && last == ')' || first == '[' && last == ']'
		switch {
		case holdsValues(rows, i) && (bracketed || len(cell) <= longestUnit) && !bytes.ContainsAny(cell[:min(len(cell), 2)], "0123456789"):
			units++
		case !bracketed || holdsValues(rows, i):
			return 0
		}
	}
	if units == 0 {
		return 0
	}
	return r.line
}

// headerDoubt says why a table's first record may not be its header, or returns nil.
func headerDoubt(table []*record, t start) *format.Error {
	header, rows := table[0], table[1:]
	if t.units != 0 {
		rows = rows[1:]
	}
	used := 0
	for _, r := range rows {
		if len(r.cells) == len(header.cells) {
			used = max(used, r.filled)
		}
	}
	var problem string
	switch {
	case !header.couldName(rows):
		problem = "a header is expected here, but some cell is a number, a date or other data; add a line that names the columns " +
			"(curl -d strips line breaks: use --data-binary)"
	case header.filled == 1 && (used > 2 || used == 2 && header.isPacked() && !header.standsOutFrom(rows)):
		problem = "a header is expected here, but only one cell is filled; add a line that names the columns, with nothing above it"
	case !header.standsOutFrom(rows) && header.blendsInto(rows):
		problem = "a header is expected here, but the line looks like the rows below it; add a line that names the columns"
	case t.units == 0 && len(rows) > 1 && isSecondHeader(header, rows[0], rows[1:]):
		problem = "both this line and the next look like headers; remove the one that does not name the columns"
	default:
		return nil
	}
	return &format.Error{Row: header.line, Message: fmt.Sprintf("%s, or if these are the names, begin the file with the line sep=%c and then them",
		problem, t.delimiter)}
}

// isSecondHeader reports whether r, the record below a header, has a word over every column of values. One such
// column is too little to go by, unless the header reads like a title.
func isSecondHeader(header, r *record, rows []*record) bool {
	if r.filled < header.filled || !r.couldName(rows) || slices.EqualFunc(r.cells, header.cells, bytes.Equal) {
		return false
	}
	named, columns := r.contrast(rows)
	return named == columns && (columns > 1 || columns == 1 && header.hasPhrase() && !r.hasPhrase())
}
