// Package sqlfunc defines the local Snowflake's scalar functions: what each takes,
// the type it returns, and how it is computed. Where DuckDB's own function means
// the same as Snowflake's, the definition names it; the others are written here,
// and DuckDB calls back into them.
package sqlfunc

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

// Param says what an argument is converted to before the function sees it.
type Param byte

// The kinds of parameter.
const (
	Any          Param = '*'
	Text         Param = 't'
	TextOrBinary Param = 's'
	Binary       Param = 'x'
	Integer      Param = 'i'
	Numeric      Param = 'n' // NUMBER or FLOAT
	Float        Param = 'f'
	Boolean      Param = 'b'
	Temporal     Param = 'd'
	Part         Param = 'p' // a date or time part, which may be a bare word
	Variant      Param = 'v'
	JSON         Param = 'j' // VARIANT, OBJECT or ARRAY, and nothing else
	Object       Param = 'o'
	Array        Param = 'a'
)

// Func is a scalar function.
type Func struct {
	// params has a Param for each argument. Those after a | are optional, and
	// a final + repeats the one before.
	params string
	// Result gives the type for these arguments, of which the constants have values.
	Result resultFunc
	// Native, if set, is the DuckDB expression, with $1, $2... for the arguments.
	Native string
	// Volatile marks a function that differs from call to call.
	Volatile bool

	eval      evalFunc
	seesNulls bool // Otherwise any NULL argument gives NULL.
}

type (
	resultFunc func(args []val.Typed) (val.Type, error)
	evalFunc   func(c *Call, a values) (any, error)
)

var functions = map[string]*Func{}

// Lookup returns the function of this name, or nil. Names that begin with $ are
// the translator's own.
func Lookup(name string) *Func { return functions[name] }

func define(names, params string, result resultFunc, eval evalFunc) *Func {
	f := &Func{params: params, Result: result, eval: eval}
	for name := range strings.FieldsSeq(names) {
		functions[name] = f
	}
	return f
}

func native(names, params string, result resultFunc, sql string) {
	define(names, params, result, nil).Native = sql
}

// Params returns the parameters for a call with n arguments, if it takes so many.
func (f *Func) Params(n int) ([]Param, bool) {
	spec, repeats := strings.CutSuffix(f.params, "+")
	required, optional, _ := strings.Cut(spec, "|")
	params := []Param(required + optional)
	for repeats && len(params) < n {
		params = append(params, params[len(params)-1])
	}
	return params[:min(n, len(params))], len(required) <= n && n <= len(params)
}

func returns(t val.Type) resultFunc {
	return func([]val.Typed) (val.Type, error) { return t, nil }
}

var (
	text    = returns(val.Text.Type())
	binary  = returns(val.Binary.Type())
	boolean = returns(val.Boolean.Type())
	float   = returns(val.Float.Type())
	integer = returns(val.NumberType(18, 0))
	date    = returns(val.Date.Type())
	variant = returns(val.Variant.Type())
	object  = returns(val.Object.Type())
	array   = returns(val.Array.Type())
)

func likeFirst(args []val.Typed) (val.Type, error) { return args[0].Type.Kind.Type(), nil }

// Call is a function applied to arguments of known types.
type Call struct {
	Name   string
	Args   []val.Type
	Result val.Type
	Zone   *time.Location
	// Try turns an error into NULL.
	Try bool
}

// Eval computes the call for one row.
func (c *Call) Eval(args []any) (any, error) {
	f := functions[c.Name]
	for _, a := range args {
		if a == nil && !f.seesNulls {
			return nil, nil
		}
	}
	v, err := f.eval(c, args)
	if err == nil {
		v, err = c.conform(v)
	}
	if err == nil {
		return v, nil
	}
	if c.Try {
		err = nil
	}
	return nil, err
}

// conform lets a function return an int, or a value of any size, for its result type.
func (c *Call) conform(v any) (any, error) {
	switch v := v.(type) {
	case int:
		return val.Int(v).Fit(c.Result)
	case int64:
		return val.Int(v).Fit(c.Result)
	case val.Decimal:
		return v.Fit(c.Result)
	case time.Time:
		return val.FitTime(v, c.Result, c.Zone)
	case string:
		if len(v) > val.MaxTextLength {
			return nil, errTooLong
		}
	}
	return v, nil
}

var errTooLong = sqlerr.TooLong.Errorf("String is too long and would be truncated")

// Registry numbers calls, so that SQL can refer to them. Its zero value is
// ready, and it is safe for concurrent use.
type Registry struct {
	mu    sync.Mutex // guards ids
	ids   map[string]int32
	calls sync.Map // id to *Call
}

// ID returns the number of c, which is the same for equal calls.
func (r *Registry) ID(c *Call) int32 {
	key := fmt.Sprint(*c)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ids == nil {
		r.ids = map[string]int32{}
	}
	id, ok := r.ids[key]
	if !ok {
		id = int32(len(r.ids))
		r.ids[key] = id
		r.calls.Store(id, c)
	}
	return id
}

// Call returns the call that has this number.
func (r *Registry) Call(id int32) *Call {
	c, _ := r.calls.Load(id)
	return c.(*Call)
}

// values are a call's arguments, already of the kinds that its parameters ask for.
type values []any

func (a values) text(i int) string     { return a[i].(string) }
func (a values) json(i int) val.JSON   { return a[i].(val.JSON) }
func (a values) time(i int) time.Time  { return a[i].(time.Time) }
func (a values) dec(i int) val.Decimal { return a[i].(val.Decimal) }
func (a values) flag(i int) bool       { return i < len(a) && a[i] == true }

func (a values) textOr(i int, fallback string) string {
	if i >= len(a) {
		return fallback
	}
	return a.text(i)
}

func (a values) bytes(i int) []byte {
	if s, ok := a[i].(string); ok {
		return []byte(s)
	}
	return a[i].([]byte)
}

func (a values) float(i int) float64 {
	if d, ok := a[i].(val.Decimal); ok {
		return d.Float()
	}
	return a[i].(float64)
}

// int saturates far enough below the limit that sums of two cannot overflow.
func (a values) int(i int) int {
	const limit = math.MaxInt64 / 4
	n := a.dec(i).Coef
	if !n.IsInt64() {
		return limit * n.Sign()
	}
	return int(min(max(n.Int64(), -limit), limit))
}

func (a values) intOr(i, fallback int) int {
	if i >= len(a) {
		return fallback
	}
	return a.int(i)
}

// constantInt returns an argument that must be known for the result's type to be.
func constantInt(args []val.Typed, i, fallback int) (int, bool) {
	if i >= len(args) {
		return fallback, true
	}
	d, ok := args[i].Value.(val.Decimal)
	if !ok {
		return 0, false
	}
	return values{d.Round(0, val.HalfAway)}.int(0), true
}

func invalid(c *Call, what string) error {
	return sqlerr.BadArgument.Errorf("Invalid %s for function %s", what, c.Name)
}
