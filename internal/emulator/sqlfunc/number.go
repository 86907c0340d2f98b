package sqlfunc

import (
	"math"
	"math/rand/v2"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

var errDivision = sqlerr.DivisionByZero.Errorf("Division by zero")

func init() {
	define("$+", "nn", arithmetic(sumType), binaryOp(val.Decimal.Add, func(x, y float64) float64 { return x + y }))
	define("$-", "nn", arithmetic(sumType), binaryOp(
		func(x, y val.Decimal) val.Decimal { return x.Add(y.Neg()) }, func(x, y float64) float64 { return x - y }))
	define("$*", "nn", arithmetic(productType), binaryOp(val.Decimal.Mul, func(x, y float64) float64 { return x * y }))
	define("$/", "nn", arithmetic(quotientType), divide)
	define("$% MOD", "nn", arithmetic(remainderType), remainder)
	define("DIV0", "nn", arithmetic(quotientType), divideOrZero)
	define("DIV0NULL", "nn", arithmetic(quotientType), divideOrZero).seesNulls = true
	define("$NEGATE", "n", sameType, func(_ *Call, a values) (any, error) {
		if d, ok := a[0].(val.Decimal); ok {
			return d.Neg(), nil
		}
		return -a.float(0), nil
	})
	native("ABS", "n", sameType, "abs($1)")
	native("SIGN", "n", returns(val.NumberType(2, 0)), "sign($1)")
	native("ZEROIFNULL", "n", sameType, "coalesce($1, 0)")
	native("NULLIFZERO", "n", sameType, "nullif($1, 0)")
	define("ROUND", "n|it", roundedType, round(val.HalfAway, math.Round))
	define("FLOOR", "n|i", roundedType, round(val.Floor, math.Floor))
	define("CEIL", "n|i", roundedType, round(val.Ceiling, math.Ceil))
	define("TRUNC TRUNCATE", "n|i", roundedType, round(val.TowardZero, math.Trunc))

	for name, op := range map[string]string{"BITAND": "&", "BITOR": "|", "BITSHIFTLEFT": "<<", "BITSHIFTRIGHT": ">>"} {
		native(name, "ii", returns(val.Number.Type()), "$1::HUGEINT "+op+" $2::HUGEINT")
	}
	native("BITXOR", "ii", returns(val.Number.Type()), "xor($1::HUGEINT, $2::HUGEINT)")
	native("PI", "", float, "pi()")
	for name, f := range map[string]func(float64) float64{
		"SQRT": math.Sqrt, "CBRT": math.Cbrt, "EXP": math.Exp, "LN": logarithm, "SQUARE": func(x float64) float64 { return x * x },
		"SIN": math.Sin, "COS": math.Cos, "TAN": math.Tan, "ASIN": math.Asin, "ACOS": math.Acos, "ATAN": math.Atan,
		"RADIANS": func(x float64) float64 { return x * math.Pi / 180 }, "DEGREES": func(x float64) float64 { return x * 180 / math.Pi },
	} {
		define(name, "f", float, func(c *Call, a values) (any, error) { return defined(c, a, f(a.float(0))) })
	}
	for name, f := range map[string]func(x, y float64) float64{
		"POW POWER": math.Pow, "ATAN2": math.Atan2, "LOG": func(base, x float64) float64 { return logarithm(x) / logarithm(base) },
	} {
		define(name, "ff", float, func(c *Call, a values) (any, error) { return defined(c, a, f(a.float(0), a.float(1))) })
	}
	define("RANDOM", "", returns(val.NumberType(19, 0)), func(*Call, values) (any, error) { return int64(rand.Uint64()), nil }).Volatile = true
}

func sameType(args []val.Typed) (val.Type, error) { return args[0].Type, nil }

func arithmetic(exact func(a, b val.Type) val.Type) resultFunc {
	return func(args []val.Typed) (val.Type, error) {
		if args[0].Type.Kind == val.Float || args[1].Type.Kind == val.Float {
			return val.Float.Type(), nil
		}
		return exact(args[0].Type, args[1].Type), nil
	}
}

func sumType(a, b val.Type) val.Type {
	t := remainderType(a, b)
	return val.NumberType(t.Precision+1, t.Scale)
}

func remainderType(a, b val.Type) val.Type {
	t, _ := val.Common(a, b)
	return t
}

func productType(a, b val.Type) val.Type {
	scale := min(a.Scale+b.Scale, max(a.Scale, b.Scale, 12))
	return val.NumberType(a.Digits()+b.Digits()+scale, scale)
}

func quotientType(a, b val.Type) val.Type {
	scale := max(a.Scale, min(a.Scale+6, 12))
	return val.NumberType(a.Digits()+b.Scale+scale, scale)
}

func binaryOp(exact func(x, y val.Decimal) val.Decimal, inexact func(x, y float64) float64) evalFunc {
	return func(c *Call, a values) (any, error) {
		if c.Result.Kind == val.Float {
			return inexact(a.float(0), a.float(1)), nil
		}
		return exact(a.dec(0), a.dec(1)), nil
	}
}

func isZero(v any) bool {
	if d, ok := v.(val.Decimal); ok {
		return d.Coef.Sign() == 0
	}
	return v == 0.0
}

func divide(c *Call, a values) (any, error) {
	switch {
	case isZero(a[1]):
		return nil, errDivision
	case c.Result.Kind == val.Float:
		return a.float(0) / a.float(1), nil
	}
	return a.dec(0).Quo(a.dec(1), c.Result.Scale, val.HalfAway), nil
}

func divideOrZero(c *Call, a values) (any, error) {
	switch {
	case a[0] == nil:
		return nil, nil
	case a[1] == nil || isZero(a[1]):
		return val.Cast(val.Int(0), val.Number, c.Result, c.Zone)
	}
	return divide(c, a)
}

func remainder(c *Call, a values) (any, error) {
	switch {
	case isZero(a[1]):
		return nil, errDivision
	case c.Result.Kind == val.Float:
		return math.Mod(a.float(0), a.float(1)), nil
	}
	return a.dec(0).Add(a.dec(0).Quo(a.dec(1), 0, val.TowardZero).Mul(a.dec(1)).Neg()), nil
}

func roundedType(args []val.Typed) (val.Type, error) {
	t := args[0].Type
	if t.Kind == val.Float {
		return t, nil
	}
	scale, known := constantInt(args, 1, 0)
	if !known {
		scale = t.Scale
	}
	return val.NumberType(t.Precision+1, min(scale, t.Scale)), nil
}

func round(mode val.Rounding, inexact func(float64) float64) evalFunc {
	return func(c *Call, a values) (any, error) {
		scale, mode, inexact := min(max(a.intOr(1, 0), -val.MaxPrecision-1), val.MaxPrecision), mode, inexact
		switch strings.ToUpper(a.textOr(2, "HALF_AWAY_FROM_ZERO")) {
		case "HALF_AWAY_FROM_ZERO":
		case "HALF_TO_EVEN":
			mode, inexact = val.HalfEven, math.RoundToEven
		default:
			return nil, invalid(c, "rounding mode")
		}
		if d, ok := a[0].(val.Decimal); ok {
			return d.Round(scale, mode), nil
		}
		if scale < 0 {
			return inexact(a.float(0)/math.Pow10(-scale)) * math.Pow10(-scale), nil
		}
		if scaled := a.float(0) * math.Pow10(scale); !math.IsInf(scaled, 0) {
			return inexact(scaled) / math.Pow10(scale), nil
		}
		return a[0], nil
	}
}

func logarithm(x float64) float64 {
	if x == 0 {
		return math.NaN()
	}
	return math.Log(x)
}

// defined refuses a NaN that the arguments did not bring in.
func defined(c *Call, a values, result float64) (any, error) {
	if math.IsNaN(result) && !math.IsNaN(a.float(0)) && !math.IsNaN(a.float(len(a)-1)) {
		return nil, invalid(c, "floating point operation")
	}
	return result, nil
}
