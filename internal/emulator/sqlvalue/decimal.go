package sqlvalue

import (
	"math/big"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
)

// Decimal is the exact number Coef / 10^Scale. Coef is never modified.
type Decimal struct {
	Coef  *big.Int
	Scale int
}

// Rounding says where the digits that a Decimal loses take it.
type Rounding int

// The roundings. HalfAway is the one that casts use.
const (
	HalfAway Rounding = iota
	HalfEven
	TowardZero
	Floor
	Ceiling
)

// maxExponent keeps a written exponent from costing unbounded memory. Beyond
// it, a number is zero or out of range for every NUMBER.
const maxExponent = 400

var smallPowers = func() (p [2*MaxPrecision + 1]*big.Int) {
	for i := range p {
		p[i] = new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(i)), nil)
	}
	return p
}()

func pow10(n int) *big.Int {
	if n < len(smallPowers) {
		return smallPowers[n]
	}
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil)
}

// Int returns n as a Decimal.
func Int[T int | int64](n T) Decimal { return Decimal{Coef: big.NewInt(int64(n))} }

// ParseDecimal reads digits with an optional sign, point and exponent.
func ParseDecimal(s string) (Decimal, bool) {
	exponent := 0
	if i := strings.IndexAny(s, "eE"); i >= 0 {
		n, err := strconv.ParseInt(s[i+1:], 10, 32)
		if err != nil {
			return Decimal{}, false
		}
		s, exponent = s[:i], min(max(int(n), -maxExponent-i), maxExponent+i)
	}
	whole, fraction, _ := strings.Cut(s, ".")
	if !isDigits(fraction) {
		return Decimal{}, false
	}
	digits, coef := whole+fraction, new(big.Int)
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		coef.SetInt64(n)
	} else if _, ok := coef.SetString(digits, 10); !ok {
		return Decimal{}, false
	}
	d := Decimal{coef, len(fraction) - exponent}
	return d.Round(max(d.Scale, 0), HalfAway), true
}

func isDigits(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return true
}

// Round returns d at another scale, which may be negative.
func (d Decimal) Round(scale int, mode Rounding) Decimal {
	switch {
	case scale == d.Scale:
		return d
	case scale > d.Scale:
		return Decimal{new(big.Int).Mul(d.Coef, pow10(scale-d.Scale)), scale}
	}
	return Decimal{quotient(d.Coef, pow10(d.Scale-scale), mode), scale}
}

func quotient(a, b *big.Int, mode Rounding) *big.Int {
	q, r := new(big.Int).QuoRem(a, b, new(big.Int))
	if r.Sign() == 0 {
		return q
	}
	sign, half := a.Sign()*b.Sign(), r.Lsh(r, 1).CmpAbs(b)
	if mode == HalfAway && half >= 0 || mode == HalfEven && (half > 0 || half == 0 && q.Bit(0) == 1) ||
		mode == Floor && sign < 0 || mode == Ceiling && sign > 0 {
		q.Add(q, big.NewInt(int64(sign)))
	}
	return q
}

// Add returns d + e exactly.
func (d Decimal) Add(e Decimal) Decimal {
	scale := max(d.Scale, e.Scale)
	return Decimal{new(big.Int).Add(d.Round(scale, HalfAway).Coef, e.Round(scale, HalfAway).Coef), scale}
}

// Neg returns -d.
func (d Decimal) Neg() Decimal { return Decimal{new(big.Int).Neg(d.Coef), d.Scale} }

// Mul returns d * e exactly.
func (d Decimal) Mul(e Decimal) Decimal {
	return Decimal{new(big.Int).Mul(d.Coef, e.Coef), d.Scale + e.Scale}
}

// Quo returns d / e at the given scale. e must not be zero.
func (d Decimal) Quo(e Decimal, scale int, mode Rounding) Decimal {
	a := new(big.Int).Mul(d.Coef, pow10(scale+e.Scale))
	return Decimal{quotient(a, new(big.Int).Mul(e.Coef, pow10(d.Scale)), mode), scale}
}

// Fit rounds d to t's scale and checks it against t's precision.
func (d Decimal) Fit(t Type) (Decimal, error) {
	d = d.Round(t.Scale, HalfAway)
	if d.Coef.CmpAbs(pow10(t.Precision)) >= 0 {
		return d, sqlerr.OutOfRange.Errorf("Numeric value is out of range for %s", t)
	}
	return d, nil
}

// Type is the narrowest NUMBER that holds d as it is written.
func (d Decimal) Type() (Type, bool) {
	digits := len(strings.TrimPrefix(d.Coef.String(), "-"))
	return NumberType(max(digits, d.Scale+1), d.Scale), digits <= MaxPrecision && d.Scale < MaxPrecision
}

// Trim drops the zeros that end d's fraction.
func (d Decimal) Trim() Decimal {
	if d.Scale > 0 {
		d, _ = ParseDecimal(strings.TrimRight(d.String(), "0"))
	}
	return d
}

// Float returns the nearest float64.
func (d Decimal) Float() float64 {
	f, _ := strconv.ParseFloat(d.String(), 64) // Out of range gives the infinity that we want.
	return f
}

// String gives d with all the digits of its scale.
func (d Decimal) String() string {
	if d.Scale <= 0 {
		return d.Round(0, HalfAway).Coef.String()
	}
	digits, negative := strings.CutPrefix(d.Coef.String(), "-")
	digits = strings.Repeat("0", max(d.Scale+1-len(digits), 0)) + digits
	digits = digits[:len(digits)-d.Scale] + "." + digits[len(digits)-d.Scale:]
	if negative {
		return "-" + digits
	}
	return digits
}
