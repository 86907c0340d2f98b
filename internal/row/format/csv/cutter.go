package csv

import (
	"bytes"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

// cutter cuts a table into batches that each begin with its header and come with its shape. It leaves out the lines
// that are no rows, and reports them in File.Passed.
type cutter struct {
	*format.File
	out     []byte
	scanner scanner
	survey  *survey
	header  []byte // nil if the source is blank
	above   []int  // the lines above the header, until they are reported
	bodyAt  int    // where the rows begin in the text, until they are first consumed
	// unreadable is why no header was found. It waits for Next, since a file that is resumed needs no search.
	unreadable error
	readAhead  bool // the survey covers the whole file
}

func newCutter(f *format.File, head []byte, last bool) (format.Cutter, error) {
	c := &cutter{File: f}
	if !last { // Half a line would mislead.
		head = head[:bytes.LastIndexAny(head, "\r\n")+1]
	}
	table, found, err := openTable(&c.scanner, head, f.Format.Kind, "")
	switch {
	case found:
		c.above = table.above
		c.begin(table.units)
	case err == nil && !last:
		c.unreadable = &format.Error{Message: "there is no header within the first MiB; begin with a line that names the columns"}
	default:
		c.unreadable = err
	}
	return c, nil
}

// begin starts the table at the header that the scanner is on.
func (c *cutter) begin(units int) {
	s := &c.scanner
	c.header, c.bodyAt = slices.Clone(s.text[s.start:s.end]), s.end
	c.survey = newSurvey(s, units)
	c.At = format.Position{Dialect: "sep=" + string(s.delimiter), HeaderAt: s.start, Rows: int64(countBreaks(s.text[:s.end]))}
}

// Resume goes by the delimiter and the header that were found at first, which more rows might have changed.
func (c *cutter) Resume(at format.Position) error {
	text, _, err := c.PeekText(format.SampleBytes)
	if err != nil {
		return err
	}
	text = c.WithoutMark(text)
	line, ok := parseSepLine([]byte(at.Dialect))
	if !ok || at.HeaderAt < 0 {
		return &format.Error{Message: "it was not read as a table when its first rows were sent"}
	}
	table := start{delimiter: line.delimiter, at: at.HeaderAt, line: 1 + countBreaks(text[:min(at.HeaderAt, len(text))])}
	units := unitsLine(sample(&c.scanner, text, table))
	if found, err := c.scanner.seekHeader(text, table); err != nil {
		return format.ErrChanged
	} else if !found {
		return format.ErrShorter
	}
	c.above, c.unreadable = nil, nil
	c.begin(units)
	if at.Offset == 0 { // It is reading ahead for another cutter.
		return nil
	}
	c.At, c.bodyAt = at, 0
	return c.CheckLastLine(at, "")
}

func (c *cutter) Next() (format.Piece, error) {
	if c.unreadable != nil {
		return format.Piece{}, c.unreadable
	}
	if c.header == nil {
		return format.Piece{}, io.EOF
	}
	if err := c.passHeader(); err != nil {
		return format.Piece{}, err
	}
	if err := c.surveyWholeFile(); err != nil {
		return format.Piece{}, err
	}
	for {
		var taken []byte
		var open bool
		err := c.Cut(len(c.header)+1, "line", func(text []byte, last, full bool) (err error) {
			taken, open, err = c.wholeRecords(text, last, full)
			return err
		})
		if err != nil {
			return format.Piece{}, err
		}
		p, hasRows := c.piece(taken)
		c.At.Unterminated, c.At.OpenQuote = !format.IsBreak(taken[len(taken)-1]), open
		if err := c.ConsumeText(taken); err != nil || hasRows {
			return p, err
		}
	}
}

// passHeader consumes everything up to the header's line break.
func (c *cutter) passHeader() error {
	if c.bodyAt == 0 {
		return nil
	}
	text, _, err := c.PeekText(format.SampleBytes)
	if err != nil {
		return err
	}
	for _, line := range c.above {
		c.Passed = append(c.Passed, format.PassedLines{First: int64(line), Last: int64(line), What: passedAbove})
	}
	end := len(text) - len(c.WithoutMark(text)) + c.bodyAt
	c.bodyAt = 0
	return c.ConsumeText(text[:end])
}

// surveyWholeFile reads a file to its end before the first of its rows is cut. A source that can be read only once is
// surveyed as it is cut, so each of its batches goes by the rows up to its own end.
func (c *cutter) surveyWholeFile() error {
	if c.ReadAhead == nil || c.readAhead {
		return nil
	}
	if rest, _, err := c.Peek(1, 0); err != nil || len(rest) == 0 {
		return err
	}
	ahead, err := c.ReadAhead(format.Position{Dialect: c.At.Dialect, HeaderAt: c.At.HeaderAt})
	if err != nil {
		return err
	}
	c.survey, c.readAhead = ahead.(*cutter).survey, true
	return nil
}

// wholeRecords surveys the whole records at the start of text, and returns those whose fate is settled, or an error if
// there are none. open says that the source ended within a quote. Such a quote is taken as broken only if no more text
// can come to close it.
func (c *cutter) wholeRecords(text []byte, last, full bool) (taken []byte, open bool, err error) {
	s := c.scanFrom(text)
	room := format.MaxRowsPerBatch(2 * len(c.header)) // A dead letter may repeat the names in its shape.
	for room > 0 || len(taken) == 0 {
		if rows := c.surveyGrid(room); rows > 0 {
			taken, open, room = text[:s.pos], false, room-rows
			continue
		}
		if !s.next() {
			break
		}
		ended := s.end < len(text) && (s.pos < len(text) || text[s.pos-1] == '\n' || c.Live)
		if !last && (!ended || s.ranOff && (!full || s.start > 0)) {
			break
		}
		if last && (s.end == len(text) || s.ranOff) && c.Finished != nil && !c.Finished() {
			if len(taken) == 0 {
				return nil, false, format.ErrUnfinished
			}
			break
		}
		line := c.At.Rows + int64(s.number)
		c.survey.add(s, line)
		if last && s.pos == len(text) {
			c.survey.finish()
		}
		if !c.survey.holds(line) {
			taken, open = text[:s.pos], last && s.ranOff && s.pos == len(text)
		}
		room--
	}
	switch {
	case len(taken) > 0:
		return taken, open, nil
	case last:
		return nil, false, io.EOF
	}
	return nil, false, format.ErrNeedMore
}

// surveyGrid surveys and passes the scanner's next grid, if that has no more records than there is room for and they
// are all settled. It returns how many it has passed.
func (c *cutter) surveyGrid(room int) (records int) {
	s := &c.scanner
	if s.ranOff || !s.startGrid() {
		return 0
	}
	g := s.grid
	if g.rows > room || !c.survey.addGrid(s.text, g, c.At.Rows+int64(s.line)) {
		return 0
	}
	s.passRecords(g.rows)
	return g.rows
}

func (c *cutter) scanFrom(text []byte) *scanner {
	c.scanner.reset(text, c.survey.delimiter, 0, 1)
	c.scanner.setWidth(len(c.survey.columns))
	return &c.scanner
}

// piece makes a batch of the header and some records, and moves c.At past their lines.
func (c *cutter) piece(records []byte) (p format.Piece, hasRows bool) {
	// A line break that is left over from the line before is passed here, so that it is not a blank line.
	if format.IsBreak(records[0]) {
		records = records[afterBreak(records, 0):]
		c.At.Rows++
	}
	c.out = append(append(c.out[:0], c.header...), '\n')
	p = format.Piece{FirstRow: c.At.Rows + 1, RowShift: c.At.Rows - int64(countBreaks(c.out))}
	lines := int64(countBreaks(records))
	if c.survey.passesAny(p.FirstRow, p.FirstRow+lines) {
		hasRows = c.appendRows(records)
	} else {
		c.out = append(c.out, records...)
		hasRows = c.scanFrom(records).nextFilled()
	}
	c.At.Rows += lines
	p.Data, p.Spec.Shape = c.out, c.survey.shape()
	return p, hasRows
}

// appendRows adds records to the batch, with empty lines in place of those that are passed over.
func (c *cutter) appendRows(records []byte) (hasRows bool) {
	for s := c.scanFrom(records); s.next(); {
		line := c.At.Rows + int64(s.number)
		what := c.survey.passes(line)
		if what == "" {
			c.out = append(c.out, records[s.start:s.pos]...)
			hasRows = hasRows || !s.blank()
			continue
		}
		c.out = append(c.out, ' ') // It keeps a CR before from joining the LF that follows.
		c.out = append(c.out, bytes.Repeat([]byte{'\n'}, countBreaks(records[s.start:s.pos]))...)
		if n := len(c.Passed) - 1; n >= 0 && c.Passed[n].What == what && c.Passed[n].Last == line-1 {
			c.Passed[n].Last = line
		} else {
			c.Passed = append(c.Passed, format.PassedLines{First: line, Last: line, What: what})
		}
	}
	return hasRows
}
