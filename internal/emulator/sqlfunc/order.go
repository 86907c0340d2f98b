package sqlfunc

import (
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

// These give bytes that compare as their values do, so that DuckDB can sort and
// join VARIANTs without taking their numbers for doubles.
func init() {
	define("$VARIANT_KEY", "j", binary, func(_ *Call, a values) (any, error) {
		j := a.json(0)
		if d, ok := val.ParseDecimal(string(j)); ok {
			return numberKey(d), nil
		}
		return append([]byte{ranks[j.Kind()]}, j.Text()...), nil
	})
	define("$NUMBER_KEY", "*", binary, func(c *Call, a values) (any, error) {
		if a[0] == val.JSONNull {
			return nil, nil
		}
		if d, ok := val.ParseDecimal(strings.TrimSpace(val.ToText(a[0], c.Args[0].Kind))); ok {
			return numberKey(d), nil
		}
		return nil, sqlerr.BadNumber.Errorf("Numeric value is not recognized")
	})
}

const negativeRank, zeroRank, positiveRank = 2, 3, 4

var ranks = map[val.Kind]byte{val.Boolean: 1, val.Text: 5, val.Object: 6, val.Array: 7, val.Null: 8}

// numberKey is the sign, the exponent, then the digits; all inverted below zero.
func numberKey(d val.Decimal) []byte {
	if d.Coef.Sign() == 0 {
		return []byte{zeroRank}
	}
	digits, negative := strings.CutPrefix(d.Coef.String(), "-")
	exponent := len(digits) - d.Scale + 1<<30
	key := []byte{positiveRank, byte(exponent >> 24), byte(exponent >> 16), byte(exponent >> 8), byte(exponent)}
	key = append(append(key, strings.TrimRight(digits, "0")...), 0)
	if negative {
		for i := range key {
			key[i] = ^key[i]
		}
		key[0] = negativeRank
	}
	return key
}
