package csv

import (
	"math"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/row/format"
)

// number is a cell as read with a decimal point, and with a decimal comma. A mark that cannot read it gives zero.
type number struct{ point, comma float64 }

func (n number) isZero() bool { return n.point == 0 && n.comma == 0 }

// numberIn reads a cell, and reports whether it is a number with each decimal mark.
func numberIn(cell []byte) (n number, point, comma bool) {
	if format.BeginsWord(cell) {
		return n, false, false
	}
	cell = withoutCurrency(cell)
	whole, digits := withDigits(0, cell, 0)
	switch {
	case digits > 0 && digits == len(cell):
		point, comma = true, true
		n.point, n.comma = whole, whole
	case digits > 0 && (cell[digits] == '-' || cell[digits] == '/' || cell[digits] == ':'): // A date or a time.
	case digits > 0 && len(cell)-digits == len(".00") && cell[digits] == '.' && format.IsDigit(cell[digits+1]) && format.IsDigit(cell[digits+2]):
		point = true // As in 12.50, the point cannot be one between thousands.
		cents, _ := withDigits(whole, cell, digits+1)
		n.point = cents / 100
	default:
		point, comma = format.ParseNumeral(cell, '.').OK, format.ParseNumeral(cell, ',').OK
		if point {
			n.point = amountOf(cell, '.')
		}
		if comma {
			n.comma = amountOf(cell, ',')
		}
	}
	return n, point, comma
}

// withDigits adds the digits from cell[i] on to the end of amount, and returns the index after them.
func withDigits(amount float64, cell []byte, i int) (_ float64, end int) {
	for ; i < len(cell) && format.IsDigit(cell[i]); i++ {
		amount = amount*10 + float64(cell[i]-'0')
	}
	return amount, i
}

// amountOf reads a cell that format.ParseNumeral has taken with that decimal mark, closely enough to compare sums.
func amountOf(cell []byte, mark byte) float64 {
	amount, scale, inFraction := 0.0, 1.0, false
	for _, c := range cell {
		switch {
		case format.IsDigit(c):
			amount = amount*10 + float64(c-'0')
			if inFraction {
				scale *= 10
			}
		case c == mark:
			inFraction = true
		case c|0x20 == 'e':
			return withExponent(cell, mark)
		}
	}
	if !format.IsDigit(cell[0]) {
		amount = -amount
	}
	return amount / scale
}

func withExponent(cell []byte, mark byte) float64 {
	amount, _ := strconv.ParseFloat(strings.Replace(string(cell), string(mark), ".", 1), 64) // A miss only hides a total.
	return amount
}

// sum adds up numbers, with each decimal mark.
type sum struct {
	total number
	size  number // the total without the terms' signs, which bounds the rounding error
	terms int    // how many were not zero
}

func (s *sum) add(n number) {
	if n.isZero() {
		return
	}
	s.total = number{s.total.point + n.point, s.total.comma + n.comma}
	s.size = number{s.size.point + math.Abs(n.point), s.size.comma + math.Abs(n.comma)}
	s.terms++
}

// equals reports whether a number is the sum, but for rounding. point and comma say which decimal marks to try.
func (s *sum) equals(n number, point, comma bool) bool {
	near := func(total, size, read float64) bool {
		return size > 0 && (read != 0 || n.isZero()) && math.Abs(total-read) <= max(1e-11*math.Abs(read), 1e-14*size)
	}
	return point && near(s.total.point, s.size.point, n.point) ||
		comma && near(s.total.comma, s.size.comma, n.comma) ||
		n.isZero() && s.terms == 0
}
