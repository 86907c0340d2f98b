package format

import (
	"encoding/binary"
	"math/bits"
)

// A ShortDecimal is a number of up to eight bytes that is written as JSON would, with no sign and no exponent. Most
// numbers in tables are, and all their bytes can be looked at in one step.
type ShortDecimal struct {
	digits          uint64 // from 0 to 9 in each byte, without the point, and with the last in the highest
	Whole, Decimals int    // how many digits come before the point, and after it
}

// ReadShortDecimal reads the text of a span. It also gives up within eight bytes of the start of data.
func ReadShortDecimal(data []byte, s Span) (d ShortDecimal, ok bool) {
	size := uint(s.Len())
	if size-1 >= 8 || s.End < 8 {
		return d, false
	}
	lead := (8 - size) * 8 % 64 // the bits of the word that come before the text
	w := (binary.LittleEndian.Uint64(data[s.End-8:s.End]) ^ '0'*ones) >> lead
	startsWithZero := byte(w) == 0
	w <<= lead
	notDigits := (w&lows + 0x76*ones | w) & highs
	if notDigits == 0 {
		return ShortDecimal{digits: w, Whole: int(size)}, !startsWithZero || size == 1
	}
	at := uint(bits.TrailingZeros64(notDigits)) & 56 // the bit at which the point must begin
	before := uint64(1)<<at - 1
	d = ShortDecimal{digits: w&before<<8 | w&(^before<<8), Whole: int(at-lead) >> 3, Decimals: 7 - int(at>>3)}
	isPoint := byte(w>>at) == '.'^'0' && notDigits&(notDigits-1) == 0
	return d, isPoint && d.Decimals > 0 && d.Whole > 0 && (!startsWithZero || d.Whole == 1)
}

// ShortDecimalScale is what Scaled multiplies by, so that each ShortDecimal becomes whole.
const ShortDecimalScale = 1e7

// Scaled returns the number times ShortDecimalScale.
func (d ShortDecimal) Scaled() int64 {
	n := (d.digits*10 + d.digits>>8) & 0x00ff00ff00ff00ff
	n = (n*100 + n>>16) & 0x0000ffff0000ffff
	return int64(uint32(n*10000+n>>32)) * scaleByDecimals[d.Decimals&7]
}

var scaleByDecimals = [8]int64{1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1}
