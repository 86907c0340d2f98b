package format

import (
	"bytes"
	"strconv"
	"strings"
)

var faultNoPosition = &Fault{Code: CodeNotAChange, Message: "the change's source block has no log position and no time, so it cannot be put in order; " +
	"send the event with its source as Debezium wrote it"}

// logPlace is the parts of an event's source block that say where in the database's log it stood.
type logPlace struct {
	file, pos, row                  []byte // MySQL, MariaDB
	lsn, sequence                   []byte // PostgreSQL
	commitLSN, changeLSN, serial    []byte // SQL Server, Db2
	commitSCN, scn, recordID, inRow []byte // Oracle
	millis, snapshot                []byte
}

func (p *logPlace) part(name []byte) *[]byte {
	switch string(name) {
	case "file":
		return &p.file
	case "pos":
		return &p.pos
	case "row":
		return &p.row
	case "lsn":
		return &p.lsn
	case "sequence":
		return &p.sequence
	case "commit_lsn":
		return &p.commitLSN
	case "change_lsn":
		return &p.changeLSN
	case "event_serial_no":
		return &p.serial
	case "commit_scn":
		return &p.commitSCN
	case "scn":
		return &p.scn
	case "rs_id":
		return &p.recordID
	case "ssn":
		return &p.inRow
	case "ts_ms":
		return &p.millis
	case "snapshot":
		return &p.snapshot
	}
	return nil
}

// The widths of a position's numbers. Positions are stored, so their layout must never change.
const (
	smallDigits  = 10
	millisDigits = 13
	largeDigits  = 19
)

// position returns text that sorts one row's changes in the order in which the database made them: the place
// in its log, with a snapshot before any change at the same place, then the time and the kind of change.
func (r *changeReader) position(source Value, op byte) (_ Value, ok bool) {
	var p logPlace
	for c := Members(source, &r.arena); c.Next(); {
		if part := p.part(c.Name); part != nil {
			*part = c.Value.Data
		}
	}
	live := "1."
	if op == 'r' || len(p.snapshot) > 0 && string(p.snapshot) != "false" {
		live = "0."
	}
	lastCommit, lsn := r.postgresPlace(&p)

	text := r.arena.Tail()
	switch {
	case p.pos != nil:
		text = appendPadded(text, p.file[bytes.LastIndexByte(p.file, '.')+1:], smallDigits)
		text = appendPadded(append(appendPadded(text, p.pos, largeDigits), live...), p.row, smallDigits)
	case lsn > 0 || lastCommit > 0:
		// A transaction may begin before a snapshot reads the row, and commit after. The commit before its own
		// then puts it in order.
		text = appendPaddedInt(append(appendPaddedInt(text, max(lastCommit, lsn), largeDigits), live...), lsn, largeDigits)
	case p.commitLSN != nil:
		text = appendPadded(appendWord(append(appendWord(text, p.commitLSN), live...), p.changeLSN), p.serial, smallDigits)
	case p.scn != nil:
		if p.commitSCN == nil {
			p.commitSCN = p.scn
		}
		text = appendPadded(append(appendPadded(text, p.commitSCN, largeDigits), live...), p.scn, largeDigits)
		text = appendPadded(appendWord(text, p.recordID), p.inRow, smallDigits)
	case p.millis == nil:
		return Value{}, false
	}
	text = append(appendPadded(text, p.millis, millisDigits), '0'+byte(strings.IndexByte("rcud", op)))
	return Value{Type: String, Data: r.arena.Keep(text)}, true
}

// postgresPlace reads sequence, which is a JSON array in a string. An incremental snapshot has only that.
func (r *changeReader) postgresPlace(p *logPlace) (lastCommit, lsn int64) {
	if len(p.sequence) > 0 {
		list, _ := ParseJSON(p.sequence, &r.arena) // Anything else has no elements.
		if c := Elements(list, &r.arena); c.Next() {
			if lastCommit, _ = wholeOf(c.Value.Data); c.Next() {
				lsn, _ = wholeOf(c.Value.Data)
			}
		}
	}
	if own, ok := wholeOf(p.lsn); ok {
		lsn = own
	}
	return lastCommit, lsn
}

// appendPadded adds a number and a dot. One that is missing counts as zero.
func appendPadded(dst, number []byte, width int) []byte {
	n, _ := wholeOf(number)
	return appendPaddedInt(dst, n, width)
}

func appendPaddedInt(dst []byte, n int64, width int) []byte {
	const zeros = "0000000000000000000"
	var buf [largeDigits]byte
	digits := strconv.AppendInt(buf[:0], max(n, 0), 10)
	return append(append(append(dst, zeros[:max(width-len(digits), 0)]...), digits...), '.')
}

// appendWord adds a position that the database writes in hex of a fixed width, and a dot.
func appendWord(dst, word []byte) []byte { return append(append(dst, bytes.TrimSpace(word)...), '.') }
