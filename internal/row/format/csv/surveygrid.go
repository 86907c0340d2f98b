package csv

import "github.com/sluice/sluice/internal/row/format"

// addAll takes in the rest of the records of a scanner whose lines are those of the file.
func (v *survey) addAll(s *scanner) {
	for {
		if s.startGrid() && v.addGrid(s.text, s.grid, int64(s.line)) {
			s.passRecords(s.grid.rows)
		} else if s.next() {
			v.add(s, int64(s.number))
		} else {
			return
		}
	}
}

// addGrid is add for each record of a grid that begins at a line, if none of them can then be held. Otherwise it takes
// in none, and returns false.
func (v *survey) addGrid(text []byte, g *grid, line int64) bool {
	last := line + int64(g.lines[g.rows-1])
	switch {
	case len(v.held) > 0:
		return false
	case last <= v.read:
		return true
	case line <= max(v.read, v.units) || g.mayBeBlank(text) != 0 || v.mayHaveTotal(text, g):
		return false
	}
	v.rows += g.rows
	v.read = last
	for i := range g.columns {
		v.addColumn(i, text, &g.columns[i])
	}
	return true
}

// addColumn is addCell for each cell of a grid's column, with short ways for words, plain numbers and ISO dates. It adds
// the numbers one by one and in order. A sum that was rounded in another way might decide a total differently.
func (v *survey) addColumn(i int, text []byte, cells *gridColumn) {
	c := &v.columns[i]
	c.filled += cells.words.Len()
	for rows := cells.notWords() &^ cells.empty; rows != 0; rows &= rows - 1 {
		s := cells.spans[rows.First()]
		if cell := text[s.Start:s.End]; beginsWithYear(cell) {
			c.filled++
		} else if d, ok := format.ReadShortDecimal(text, s); ok && d.Decimals != 3 { // With three, the point may be one between thousands.
			c.addShortDecimal(d)
		} else if cell = trim(cell); len(cell) > 0 {
			v.addCell(i, cell)
		}
	}
}

func (c *column) addShortDecimal(d format.ShortDecimal) {
	n := number{point: float64(d.Scaled()) / format.ShortDecimalScale}
	if d.Decimals == 0 {
		n.comma = n.point
	} else {
		c.points = true
	}
	c.filled++
	c.addNumber(n)
}

// beginsWithYear reports whether a cell begins as 2026-03-09 does. It is then no number, and shows no order of dates.
func beginsWithYear(cell []byte) bool {
	return len(cell) >= len("2026-03-09") && cell[4] == '-' &&
		format.IsDigit(cell[0]) && format.IsDigit(cell[1]) && format.IsDigit(cell[2]) && format.IsDigit(cell[3])
}

// mayHaveTotal is false only if isTotal would be for each record of the grid: because it has two labels, no number, or
// a number that is not the sum of those above it.
func (v *survey) mayHaveTotal(text []byte, g *grid) bool {
	possible := format.FirstRows(g.rows)
	var labelled, numbered format.RowSet
	for i := 0; i < len(g.columns) && possible != 0; i++ {
		all, part := v.columns[i].all, v.columns[i].part
		c := &g.columns[i]
		labels := c.words
		for row := range c.notWords().All() {
			cell := trim(text[c.spans[row].Start:c.spans[row].End])
			if len(cell) == 0 {
				continue
			}
			n, point, comma := numberIn(cell)
			if !point && !comma {
				labels.Add(row)
				continue
			}
			if numbered.Add(row); !all.equals(n, true, true) && !part.equals(n, true, true) {
				possible &^= 1 << row
			}
			all.add(n)
			part.add(n)
		}
		possible &^= labelled & labels
		labelled |= labels
	}
	return possible&numbered != 0
}
