package format

import (
	"encoding/binary"
	"unicode/utf8"
)

// TextScan is what ScanSpans finds in a column of text.
type TextScan struct {
	Quotes RowSet // the values that hold a quote
	Others RowSet // those that hold some other byte for which IsPlainASCII fails
	Words  RowSet // those for which BeginsWord holds
}

// Plain returns the values for which IsPlainASCII holds, and the rows past the last.
func (s TextScan) Plain() RowSet { return ^(s.Quotes | s.Others) }

// BeginsWord reports whether the first byte of text shows that it is neither a number nor a date.
func BeginsWord(text []byte) bool { return len(text) > 0 && text[0] > '9' && text[0] < utf8.RuneSelf }

// ScanSpans looks at up to 64 values, whose spans must lie within data. It is fastest if data has capacity for 32
// bytes after each.
func ScanSpans(data []byte, spans []Span) (scan TextScan) {
	if canUseAssembly && scanSpansAVX2(data, spans, &scan) {
		return scan
	}
	for row, s := range spans {
		text := data[s.Start:s.End]
		if BeginsWord(text) {
			scan.Words.Add(row)
		}
		if IsPlainASCII(text) {
			continue
		}
		for _, c := range text {
			if c == '"' {
				scan.Quotes.Add(row)
			} else if c < ' ' || c == '\\' || c >= utf8.RuneSelf {
				scan.Others.Add(row)
			}
		}
	}
	return scan
}

const lows = ^uint64(highs)

// bytesEqual has a 1 in each byte of w that equals c, and a 0 in the others.
func bytesEqual(w uint64, c byte) uint64 {
	differs := w ^ uint64(c)*ones
	return ^(differs&lows + lows | differs) & highs >> 7
}

// EscapeDoubled changes text in which every quote is doubled, so that each pair begins with a backslash. Text that is
// otherwise plain is then the inside of a JSON string. It may leave out the last 31 bytes.
func EscapeDoubled(text []byte) {
	if canUseAssembly {
		escapeDoubledAVX2(text)
		return
	}
	var odd uint64 // all ones if the quotes so far are an odd number
	for i := 0; i+8 <= len(text); i += 8 {
		word := text[i : i+8]
		w := binary.LittleEndian.Uint64(word)
		quotes := bytesEqual(w, '"')
		counts := quotes * ones // Each byte has the number of the word's quotes up to and with it.
		binary.LittleEndian.PutUint64(word, w+(counts^odd)&quotes*('\\'-'"'))
		odd ^= uint64(int64(counts<<7) >> 63)
	}
}
