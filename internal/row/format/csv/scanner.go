package csv

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/row/format"
)

// maxCells is the most cells that a record may have, which is as wide as a spreadsheet gets.
const maxCells = 16384

// cell is a range of the text, without its quotes.
type cell struct {
	start, end      int32
	quoted, escapes bool
	// plain promises that the cell is plain ASCII, but for its doubled quotes. Leaving it false is always safe.
	plain bool
}

// scanner cuts delimited text into records. It takes LF, CRLF and CR as line breaks.
type scanner struct {
	text      []byte
	delimiter byte
	width     int    // the header's cells, or 0 if that is not known
	ranOff    bool   // some quote was still open at the end of the text
	cells     []cell // of the current record
	progress

	// Regular records of gridWidth cells come from a grid. Its records from gridRow on are yet to be read.
	gridWidth int
	grid      *grid
	gridRow   int
	grids     gridCache
	// No grid is tried before retryAt. pause is how much text will be left without grids if the next try fails too.
	retryAt, pause int
}

// progress is how far a scanner has come.
type progress struct {
	pos, line int
	// failedAt is as far as a record with a broken quote was followed. Records that start before it are held
	// to one line, so that a run of them is not scanned again for each.
	failedAt int

	// The current record, which ends before its line break.
	start, end int
	number     int
	broken     bool // by a quote. It is then a single line, and its cells mean nothing
}

func (s *scanner) reset(text []byte, delimiter byte, pos, line int) {
	*s = scanner{text: text, delimiter: delimiter, cells: s.cells[:0], grids: s.grids, progress: progress{pos: pos, line: line}}
	s.grids.given = 0
}

// setWidth notes how many cells the header has.
func (s *scanner) setWidth(cells int) { s.width, s.gridWidth = cells, cells }

func afterBreak(text []byte, i int) int {
	if format.HasPrefix(text[i:], "\r\n") {
		return i + 2
	}
	return min(i+1, len(text))
}

func countBreaks(text []byte) int {
	n := bytes.Count(text, []byte("\n"))
	if returns := bytes.Count(text, []byte("\r")); returns > 0 {
		n += returns - bytes.Count(text, []byte("\r\n"))
	}
	return n
}

// next reads a record, which may be blank, and reports whether there was one.
func (s *scanner) next() bool {
	if s.grid == nil && !s.startGrid() {
		return s.scanRecord()
	}
	g, row := s.grid, s.gridRow
	s.start, s.end = g.record(s.text, row)
	s.number, s.broken = s.line, false
	s.cells = slices.Grow(s.cells[:0], len(g.columns))[:len(g.columns)]
	for i := range s.cells {
		s.cells[i] = g.columns[i].cell(row)
	}
	s.passRecords(1)
	return true
}

// startGrid reports whether the scanner now stands before the first record of a grid.
func (s *scanner) startGrid() bool {
	// In a table of one column, an empty line would pass for a regular record.
	if s.grid == nil && s.gridWidth > 1 && s.pos >= s.retryAt {
		s.tryGrid()
	}
	return s.grid != nil && s.gridRow == 0
}

// mostPause bounds the text that is read without grids after a run of irregular records has ended.
const mostPause = 8 << 10

// tryGrid cuts a grid from the current position, if the record there is regular. A try that yields few records or none
// costs more than it saves, so each such try in a row puts off the next for longer.
func (s *scanner) tryGrid() {
	// scanRecord has its own rules for a record of several lines in TSV, and after a broken quote.
	form := recordForm{width: s.gridWidth, delimiter: s.delimiter, oneLine: s.delimiter == '\t' || s.pos < s.failedAt}
	s.grid, s.gridRow = s.grids.at(s.text, s.pos, form), 0
	if s.grid != nil && s.grid.rows >= format.LeastBlockRows {
		s.pause = 0
		return
	}
	s.retryAt = s.pos + 1 + s.pause
	s.pause = min(2*s.pause+32, mostPause)
}

// passRecords moves past the next n records of the grid.
func (s *scanner) passRecords(n int) {
	if n == 0 {
		return
	}
	s.line += s.grid.lines[s.gridRow+n] - s.grid.lines[s.gridRow]
	s.gridRow += n
	s.pos = int(s.grid.starts[s.gridRow])
	if s.gridRow == s.grid.rows {
		s.grid = nil
	}
}

// scanRecord is next for any record, a cell at a time.
func (s *scanner) scanRecord() bool {
	if s.pos >= len(s.text) {
		return false
	}
	s.start, s.number, s.cells, s.broken = s.pos, s.line, s.cells[:0], false
	text, quoted := s.text, false // Only a quoted cell can hold a line break.
	if s.start < s.failedAt {
		text = text[:format.NextBreak(text, s.start)]
	}
	for i := s.start; ; i++ {
		c, end := s.cell(text, i)
		if s.broken {
			if s.end = format.NextBreak(text, s.start); s.end < i {
				// The fault is on a later line. failedAt now has this one read alone, as a replay would read it.
				return s.scanRecord()
			}
			break
		}
		i = end
		if quoted = quoted || c.quoted; len(s.cells) <= maxCells {
			s.cells = append(s.cells, c)
		}
		if i == len(text) || text[i] != s.delimiter {
			s.end = i
			break
		}
	}
	if quoted && s.swallowsRows() {
		s.failedAt = s.end
		return s.scanRecord()
	}
	if s.pos = afterBreak(s.text, s.end); quoted {
		s.line += countBreaks(s.text[s.start:s.end])
	}
	s.line++
	return true
}

// swallowsRows reports whether the record is several lines of tab-separated text that are each a whole row. Its
// quotes are then mere text, from a writer that knows no quoting.
func (s *scanner) swallowsRows() bool {
	record := s.text[s.start:s.end]
	if s.delimiter != '\t' || s.width < 2 || format.NextBreak(record, 0) == len(record) {
		return false
	}
	for line := range bytes.FieldsFuncSeq(record, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if bytes.Count(line, []byte{'\t'}) != s.width-1 {
			return false
		}
	}
	return true
}

// names reads the record as a header. It returns a distinct name for each cell, and how many cells there are up to
// the last that has a name of its own. One with none is called by its place, and a name that comes again is numbered.
func (s *scanner) names() (names [][]byte, named int) {
	written := make(map[string]bool, len(s.cells))
	for i, c := range s.cells {
		name := bytes.Clone(s.text[c.start:c.end])
		if c.escapes {
			name = format.AppendUndoubled(nil, name)
		}
		name = bytes.TrimSpace(name)
		if bytes.ContainsAny(name, "\r\n") {
			name = bytes.Join(bytes.Fields(name), []byte(" "))
		}
		if len(name) > 0 {
			named = i + 1
		}
		names = append(names, name)
		written[string(name)] = true
	}
	uses := make(map[string]int, len(names))
	for i, name := range names {
		base := cmp.Or(string(name), "column_"+strconv.Itoa(i+1))
		uses[base]++
		if len(name) > 0 && uses[base] == 1 {
			continue
		}
		unique := base
		for n := max(uses[base], 2); written[unique]; n++ {
			unique, uses[base] = base+"_"+strconv.Itoa(n), n
		}
		names[i] = []byte(unique)
		written[unique] = true
	}
	return names, max(named, 1)
}

// nextFilled is next, passing over blank records.
func (s *scanner) nextFilled() bool {
	for s.next() {
		if !s.blank() {
			return true
		}
	}
	return false
}

// cell reads the cell at i, and returns the index of what ends it.
func (s *scanner) cell(text []byte, i int) (c cell, end int) {
	open := i
	for open < len(text) && text[open] == ' ' {
		open++
	}
	if open < len(text) && text[open] == '"' {
		var closed bool
		if c, end, closed = s.quotedCell(text, open); closed {
			return c, end
		}
		// Many writers of tab-separated text know no quoting, and a quote after a space may be mere text.
		s.failedAt = max(s.failedAt, end)
		s.broken = open == i && s.delimiter != '\t'
	}
	end = cellEnd(text, open, s.delimiter)
	return cell{start: int32(i), end: int32(end)}, end
}

const ones, highs = 0x0101010101010101, 0x8080808080808080

// below sets the high bit of each byte of w that is less than n, which is at most 128. Only the lowest is reliable.
func below(w uint64, n byte) uint64 { return (w - uint64(n)*ones) &^ w & highs }

// equal is below for the bytes that equal c.
func equal(w uint64, c byte) uint64 { return below(w^uint64(c)*ones, 1) }

// cellEnd returns the index of the first delimiter or line break from i on, or len(text).
func cellEnd(text []byte, i int, delimiter byte) int {
	for ; i+8 <= len(text); i += 8 {
		w := binary.LittleEndian.Uint64(text[i : i+8])
		if stops := equal(w, delimiter) | below(w, '\r'+1); stops != 0 {
			i += bits.TrailingZeros64(stops) >> 3
			break
		}
	}
	for i < len(text) && text[i] != delimiter && !format.IsBreak(text[i]) {
		i++
	}
	return i
}

// nextQuote returns the index of the first quote from i on, or len(text).
func nextQuote(text []byte, i int) int {
	for ; i+8 <= len(text); i += 8 {
		if quotes := equal(binary.LittleEndian.Uint64(text[i:i+8]), '"'); quotes != 0 {
			return i + bits.TrailingZeros64(quotes)>>3
		}
	}
	for i < len(text) && text[i] != '"' {
		i++
	}
	return i
}

func (s *scanner) quotedCell(text []byte, open int) (c cell, end int, closed bool) {
	c = cell{start: int32(open + 1), quoted: true}
	for end = open + 1; ; end++ {
		end = nextQuote(text, end)
		if end == len(text) {
			s.ranOff = s.ranOff || len(text) == len(s.text)
			return c, len(text), false
		}
		end++
		if end == len(text) || text[end] != '"' {
			break
		}
		c.escapes = true
	}
	for c.end = int32(end - 1); end < len(text) && text[end] == ' '; {
		end++
	}
	return c, end, end == len(text) || text[end] == s.delimiter || format.IsBreak(text[end])
}

func (s *scanner) trimmed(i int) []byte { return trim(s.text[s.cells[i].start:s.cells[i].end]) }

func trim(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func isSpace(c byte) bool {
	return c == ' ' || c == '\t'
}

// blank reports whether the record is only delimiters and spaces, as spreadsheets write an empty row. The
// one cell "" is how writers keep a row that has nothing else.
func (s *scanner) blank() bool {
	for i, c := range s.cells {
		if c.start < c.end && !isSpace(s.text[c.start]) || len(s.trimmed(i)) > 0 {
			return false
		}
	}
	return !s.broken && len(s.cells) <= maxCells && (len(s.cells) > 1 || !s.cells[0].quoted)
}
