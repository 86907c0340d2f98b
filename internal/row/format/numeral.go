package format

import "bytes"

// Notation says how a column writes its numbers. It matters for text such as 1,234 or 1.234, which is one
// number in London and another in Berlin.
type Notation uint8

// The notations.
const (
	PlainNotation Notation = iota // 1.234 is a fraction; 1,234 is in doubt
	DecimalPoint                  // 1.234 is a fraction; 1,234 is whole
	DecimalComma                  // 1,234 is a fraction; 1.234 is whole
	EitherMark                    // 12.5 and 12,5 are fractions; 1.234 and 1,234 are in doubt
)

// NotationNames and NotationMarks are indexed by Notation. Both are stored with dead letters, and so never change.
var NotationNames = []string{"plain", "point", "comma", "either"}

// NotationMarks spells the notations in a FileShape.
const NotationMarks = "-.,?"

var (
	// FaultMarkInDoubt is for text that is a number in two ways, such as 1,234.
	FaultMarkInDoubt = &Fault{Code: CodeNumberFormat, Message: "has a mark that may separate either thousands or decimals; " +
		"set csv.decimal to point or comma"}
	faultDecimalComma = &Fault{Code: CodeNumberFormat, Message: "has a decimal comma; set csv.decimal: comma, or write a point"}
	faultDecimalPoint = &Fault{Code: CodeNumberFormat, Message: "has commas between thousands, but its column has decimal commas; " +
		"set csv.decimal: point, or write all numbers one way"}
)

var groupSeparators = []string{",", ".", " ", "\u00a0", "\u202f", "'", "\u2019"}

const minusSign = "\u2212"

// numeral is text read as a number with a given decimal mark.
type numeral struct{ OK, Grouped, Fraction bool }

// ParseNumeral reads text as a number whose decimal mark is mark.
func ParseNumeral(text []byte, mark byte) (n numeral) {
	if HasPrefix(text, "-") {
		text = text[1:]
	} else if HasPrefix(text, minusSign) {
		text = text[len(minusSign):]
	}
	i := DigitsEnd(text, 0)
	if i < 0 {
		return numeral{}
	}
	if i <= 3 && i < len(text) && text[i] != mark && text[0] != '0' {
		for _, separator := range groupSeparators {
			for HasPrefix(text[i:], separator) && DigitsEnd(text, i+len(separator)) == i+len(separator)+3 {
				i, n.Grouped = i+len(separator)+3, true
			}
			if n.Grouped {
				break
			}
		}
	}
	if n.Fraction = i < len(text) && text[i] == mark; n.Fraction {
		if i = DigitsEnd(text, i+1); i < 0 {
			return numeral{}
		}
	}
	if i+1 < len(text) && text[i]|0x20 == 'e' && !n.Grouped {
		if i++; text[i] == '+' || text[i] == '-' {
			i++
		}
		i = DigitsEnd(text, i)
	}
	n.OK = i == len(text)
	return n
}

// IsPlainNumeral reports whether v is a cell that spells a number as JSON would, and means the same by it.
func (v Value) IsPlainNumeral() bool {
	return v.UsesDecimalPoint() && NumberEnd(v.Data, 0) == len(v.Data)
}

// UsesDecimalPoint reports whether v is a cell of a column in which a point is sure to come before decimals.
func (v Value) UsesDecimalPoint() bool { return v.Untyped() && v.notation() <= DecimalPoint }

// ReadNumeral respells a cell that is a number in its Notation as a plain one: 1.234,5 becomes
// 1234.5. Any other text comes back as it is. evident is false for the likes of 555 123 456 and 100,200,
// which are numbers only where a number is expected. There is a fault if reading it would take a guess.
func ReadNumeral(v Value, a *Arena) (text []byte, evident bool, fault *Fault) {
	if !v.Untyped() || v.IsPlainNumeral() {
		return v.Data, true, nil
	}
	text = bytes.TrimSpace(v.Data)
	point, comma := ParseNumeral(text, '.'), ParseNumeral(text, ',')
	differ := point.OK && comma.OK && point.Fraction != comma.Fraction
	n, mark := point, byte('.')
	switch {
	case !point.OK && !comma.OK:
		return v.Data, true, nil
	case differ && (v.notation() == EitherMark || v.notation() == PlainNotation && point.Grouped):
		return v.Data, false, FaultMarkInDoubt
	case !point.OK && v.notation() <= DecimalPoint:
		return v.Data, false, faultDecimalComma
	case !comma.OK && v.notation() == DecimalComma && point.Grouped:
		return v.Data, false, faultDecimalPoint
	case !point.OK, comma.OK && v.notation() == DecimalComma:
		n, mark = comma, ','
	}
	plain := a.Tail()
	if HasPrefix(text, minusSign) {
		plain = append(plain, '-')
	}
	for _, c := range text {
		if c == mark {
			plain = append(plain, '.')
		} else if IsDigit(c) || c == '-' || c == '+' || c == 'e' || c == 'E' {
			plain = append(plain, c)
		}
	}
	return a.Keep(plain), (n.Fraction || !n.Grouped) && len(text) == len(v.Data), nil
}

// IsNumeral reports whether text is a number with either decimal mark.
func IsNumeral(text []byte) bool { return ParseNumeral(text, '.').OK || ParseNumeral(text, ',').OK }
