package csv

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/row/format"
)

// What lines that are passed over are called.
const (
	passedAbove  = "above the header"
	passedUnits  = "the units of the columns"
	passedEmpty  = "nothing but delimiters"
	passedTotal  = "a total of the lines above"
	passedFooter = "below the total"
)

// mostFooterLines bounds the lines that are held back after a total.
const mostFooterLines = 16

// survey reads the records below a header, in order, for what only the whole table shows: each column's decimal
// mark and order of day and month, and which lines are no rows. A decoder surveys a batch that is a whole file, and
// a cutter the file that it cuts, so both come to the same decisions.
type survey struct {
	delimiter byte
	names     [][]byte
	named     int // see scanner.names
	columns   []column
	dates     format.DateOrders
	units     int64 // the line of units, or 0
	read      int64 // the last line that was added
	rows      int

	passed []format.PassedLines // in order, one record or one run of empty ones each
	// held is a line that may be a total, and those after it. They are passed over only if no row follows.
	held []format.PassedLines
}

// column is what the cells of one column have shown.
type column struct {
	filled, numbers int
	// points and commas say that some number can be read only with that decimal mark. noList says that some
	// cell with a mark is unlike the lists 1,2 and 38,40, as -1,5 and 1,05 and 1.234 are.
	points, commas, noList bool
	// all sums the column, and part the rows since the last total.
	all, part sum
}

// isWordIn reports whether format.BeginsWord holds for the cell. Most cells are words, and so need no trimming.
func (c cell) isWordIn(text []byte) bool { return format.BeginsWord(text[c.start:c.end]) }

func (c *column) addNumber(n number) {
	c.numbers++
	c.all.add(n)
	c.part.add(n)
}

// hasSum reports whether a number is the sum of the column, or of its rows since the last total. Once the column has
// shown its decimal mark, the sum with the other does not count: it lacks the cells which that mark cannot read.
func (c *column) hasSum(n number) bool {
	point, comma := c.points || !c.commas, c.commas || !c.points
	return c.all.equals(n, point, comma) || c.part.equals(n, point, comma)
}

// newSurvey starts below the header that s is on.
func newSurvey(s *scanner, units int) *survey {
	names, named := s.names()
	return &survey{delimiter: s.delimiter, names: names, named: named, columns: make([]column, len(names)), units: int64(units)}
}

// add takes in the record that s is on, which begins at that line of the file, unless it has been added before.
func (v *survey) add(s *scanner, line int64) {
	if line <= v.read {
		return
	}
	v.read = line
	switch {
	case s.blank():
		if len(s.cells) > 1 {
			v.pass(line, passedEmpty)
		}
	case line == v.units:
		v.pass(line, passedUnits)
	case len(v.held) > 0 && len(v.held) <= mostFooterLines && v.isFooter(s):
		v.pass(line, passedFooter)
	case s.broken || len(s.cells) > len(v.columns):
		v.release()
	default:
		v.addRow(s, line)
	}
}

func (v *survey) pass(line int64, what string) {
	list := &v.passed
	if len(v.held) > 0 {
		list = &v.held
	}
	if n := len(*list); n > 0 && what == passedEmpty && (*list)[n-1].What == what && (*list)[n-1].Last == line-1 {
		(*list)[n-1].Last = line
		return
	}
	*list = append(*list, format.PassedLines{First: line, Last: line, What: what})
}

// release takes the held lines for rows, since the table goes on. A total that says so is one wherever it stands.
func (v *survey) release() {
	for _, p := range v.held {
		if p.What == passedTotal || p.What == passedEmpty {
			v.passed = append(v.passed, p)
		}
	}
	v.held = v.held[:0]
}

// finish ends the table, so that the held lines are its total and its footer.
func (v *survey) finish() {
	for _, p := range v.held {
		p.What = cmp.Or(p.What, passedTotal)
		v.passed = append(v.passed, p)
	}
	v.held = nil
}

// isFooter reports whether a record has nothing but a remark in its first cell, where the rows have more.
func (v *survey) isFooter(s *scanner) bool {
	for i := 1; i < len(s.cells); i++ {
		if len(s.trimmed(i)) > 0 {
			return false
		}
	}
	return len(v.columns) > 1 && !s.broken && !format.IsNumeral(s.trimmed(0)) &&
		slices.ContainsFunc(v.columns[1:], func(c column) bool { return c.filled == v.rows })
}

func (v *survey) addRow(s *scanner, line int64) {
	v.release()
	if isTotal, labelled := v.isTotal(s); isTotal {
		if labelled {
			v.held = append(v.held, format.PassedLines{First: line, Last: line, What: passedTotal})
			for i := range v.columns {
				v.columns[i].part = sum{}
			}
			return
		}
		// It is added as a row, which it is unless it proves to be the last.
		v.held = append(v.held, format.PassedLines{First: line, Last: line})
	}
	v.rows++
	text, columns := s.text, v.columns[:len(s.cells)]
	for i, c := range s.cells {
		if c.isWordIn(text) {
			columns[i].filled++
		} else if cell := s.trimmed(i); len(cell) > 0 {
			v.addCell(i, cell)
		}
	}
}

func (v *survey) addCell(i int, cell []byte) {
	c := &v.columns[i]
	c.filled++
	if format.BeginsWord(cell) {
		return
	}
	n, point, comma := numberIn(cell)
	if !point && !comma {
		if shown, _ := format.OrderOfDate(cell); shown != format.NoOrder {
			v.dates.Add(v.names[i], shown)
		}
		return
	}
	c.addNumber(n)
	c.points = c.points || !comma
	c.noList = c.noList || point && comma && n.point != n.comma
	if !point {
		c.commas = true
		c.noList = c.noList || !format.IsDigit(cell[0]) || format.ParseNumeral(cell, ',').Grouped || hasZeroAfterComma(cell)
	}
}

func hasZeroAfterComma(cell []byte) bool {
	comma := slices.Index(cell, ',')
	return comma >= 0 && comma+2 < len(cell) && cell[comma+1] == '0'
}

// isTotal reports whether every number in a record is the sum of its column, and the record also differs from a row
// that merely happens to be: its one label has a word for a total, which labelled reports, or it lacks something that
// every row has. A zero where the column's numbers cancel shows little, since a ledger balances after every entry.
// With no other sum, the label must then say nothing but that it is a total.
func (v *survey) isTotal(s *scanner) (isTotal, labelled bool) {
	if len(s.cells) > 1 && s.cells[0].isWordIn(s.text) && s.cells[1].isWordIn(s.text) {
		return false, false
	}
	var label []byte
	terms, cancels, lacks, amongNumbers := 0, false, false, false
	for i := range s.cells {
		c, cell := &v.columns[i], s.trimmed(i)
		if len(cell) == 0 {
			lacks = lacks || c.filled == v.rows && c.filled > 0
			continue
		}
		if n, point, comma := numberIn(cell); point || comma {
			switch {
			case !c.hasSum(n):
				return false, false
			case n.isZero() && c.part.terms > 0:
				cancels = true
			default:
				terms = max(terms, c.all.terms)
			}
			continue
		}
		if label != nil {
			return false, false
		}
		label, amongNumbers = cell, c.numbers == v.rows
	}
	if terms == 0 && !cancels {
		return false, false
	}
	names, only := namesTotal(label)
	labelled = only || names && terms > 0
	if label != nil {
		lacks = amongNumbers && !isGap(label)
	}
	return labelled || terms > 1 && lacks, labelled
}

// passedFrom returns the lines passed over that do not end before a line.
func (v *survey) passedFrom(line int64) []format.PassedLines {
	i, _ := slices.BinarySearchFunc(v.passed, line, func(p format.PassedLines, line int64) int { return cmp.Compare(p.Last, line) })
	return v.passed[i:]
}

// passes returns why the record at a line is no row, or "".
func (v *survey) passes(line int64) string {
	if rest := v.passedFrom(line); len(rest) > 0 && rest[0].First <= line {
		return rest[0].What
	}
	return ""
}

func (v *survey) passesAny(first, last int64) bool {
	rest := v.passedFrom(first)
	return len(rest) > 0 && rest[0].First <= last
}

// holds reports whether the fate of the record at a line depends on lines that have yet to be added.
func (v *survey) holds(line int64) bool { return len(v.held) > 0 && line >= v.held[0].First }

// shape returns the decisions as far as the table has been read. A column's decimal mark is settled by its own
// cells alone. Where they do not show it, semicolons or another column's decimal commas put even 1.234 in doubt.
func (v *survey) shape() *format.FileShape {
	unshown := format.PlainNotation
	if v.delimiter == ';' || slices.ContainsFunc(v.columns, func(c column) bool { return c.commas && 2*c.numbers > c.filled }) {
		unshown = format.EitherMark
	}
	marks := make([]byte, len(v.columns))
	for i, c := range v.columns {
		notation := unshown
		switch {
		case c.commas && v.delimiter == ',' && !c.noList:
			notation = format.PlainNotation // It refuses 1,2, which here is as likely a list.
		case c.commas && c.points:
			notation = format.EitherMark
		case c.commas:
			notation = format.DecimalComma
		case c.points:
			notation = format.DecimalPoint
		}
		marks[i] = format.NotationMarks[notation]
	}
	plain := format.NotationMarks[format.PlainNotation : format.PlainNotation+1]
	return v.dates.Into(&format.FileShape{Delimiter: string(v.delimiter), DecimalMarks: strings.TrimRight(string(marks), plain)})
}
