package rowplan

import (
	"bytes"
	"fmt"

	"github.com/sluice/sluice/internal/cast"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/schema"
)

// inferable reports whether inference could have chosen t. A column that someone has since altered to
// another type is treated as declared.
func inferable(t schema.Type) bool {
	switch t.Kind {
	case schema.Time, schema.TimestampNTZ, schema.TimestampTZ:
		return t.Scale == schema.MaxTimeScale
	case schema.TimestampLTZ, schema.Object, schema.Array, schema.Other:
		return false
	}
	return true
}

// typed finds the number or the boolean in text from a format that has no types. A code such as 007, +49
// or 12E3 stays text.
func typed(v format.Value, a *format.Arena) format.Value {
	if !v.Untyped() || v.Type != format.String {
		return v
	}
	switch text, evident, _ := format.ReadNumeral(v, a); {
	case !evident:
	case format.NumberEnd(text, 0) == len(text):
		if string(text) != "-0" && (!bytes.ContainsAny(text, "eE") || bytes.ContainsAny(text[1:], ".+-")) {
			return format.Value{Type: format.Number, Data: text}
		}
	case bytes.EqualFold(text, []byte("true")), bytes.EqualFold(text, []byte("false")):
		return format.BoolValue(len(text) == len("true"))
	}
	return v
}

// apparentType is the type of v, with text that is unmistakably a date or a timestamp counted as one.
func apparentType(v format.Value, c *cast.Caster) format.Type {
	switch v.Type {
	case format.TimestampLTZ:
		return format.TimestampTZ
	case format.String:
		if t := c.LayoutType(v.Data); t != format.Null {
			return t
		}
		if t, _ := cast.ISOType(v.Data); t != format.Null {
			return t
		}
	}
	return v.Type
}

// isBareNumber reports whether text is just what its number would be printed as.
func isBareNumber(text []byte) bool {
	return format.NumberEnd(text, 0) == len(text) && string(text) != "-0" && !bytes.ContainsAny(text, "eE") &&
		(bytes.IndexByte(text, '.') < 0 || text[len(text)-1] != '0')
}

// holds reports whether an inferred column of type t stores v, which is typed, with nothing lost.
func holds(t schema.Type, v format.Value, c *cast.Caster) bool {
	switch t.Kind {
	case schema.Number:
		d, ok := cast.ParseDecimal(v.Data)
		return ok && d.Fits(t.Precision, t.Scale) &&
			(v.Type == format.Number || v.Type == format.Float || v.Type == format.String && isBareNumber(v.Data))
	case schema.Float:
		return v.Type == format.Float ||
			(v.Type == format.Number || v.Type == format.String && isBareNumber(v.Data)) && cast.FloatKeeps(v.Data)
	case schema.Boolean:
		return v.Type == format.Bool
	case schema.Binary:
		return v.Type == format.Binary
	case schema.Text:
		return v.Type != format.Object && v.Type != format.Array
	case schema.Variant:
		return true
	}
	found := apparentType(v, c)
	return found == cast.TemporalType(t.Kind) || t.Kind == schema.TimestampTZ && found == format.TimestampNTZ && c.Zone != nil
}

var faultTooPrecise = &format.Fault{Code: cast.CodeOutOfRange,
	Message: "the number has more than 38 digits, which a VARIANT would round; send it as text"}

// fitInferred casts a value for a column whose type was only a guess, and so gives no licence to round.
// If the column must be widened first it notes that, and returns the value as it came.
func (r *Runner) fitInferred(c *column, sent format.Value) (format.Value, *format.Fault) {
	v := sent
	if c.Type.Kind != schema.Text {
		v = typed(sent, &r.caster.Arena)
	}
	if v.Untyped() && (c.Type.Kind == schema.Number || c.Type.Kind == schema.Float) { // Here 1,234 can only be a number.
		text, _, fault := format.ReadNumeral(v, &r.caster.Arena)
		if fault != nil {
			return v, fault
		}
		v = typed(format.Value{Type: format.String, Data: text, Cell: format.CellOf(format.PlainNotation)}, &r.caster.Arena)
	}
	switch {
	case !holds(c.Type, v, &r.caster):
		if !r.plan.options.Widen {
			return v, r.needsWidening(c, v)
		}
		r.wants = append(r.wants, want{column: c, field: format.Field{Value: v}})
		return v, nil
	case v.Type == format.Number && c.Type.Kind == schema.Text: // Digit for digit: 1.10 may be a version.
		v = format.Value{Type: format.String, Data: v.Data, Plain: true}
	case v.Type == format.Number && c.Type.Kind == schema.Variant:
		// In a VARIANT, Snowflake keeps up to 38 digits exactly, unless they come with an exponent.
		if d, _ := cast.ParseDecimal(v.Data); fitsNumber(d.Whole(), d.Scale()) {
			v.Data = r.caster.Arena.Keep(d.Append(r.caster.Arena.Tail()))
		} else if !cast.FloatKeeps(v.Data) {
			return v, faultTooPrecise
		}
	}
	return r.caster.To(v, c.Type)
}

func (r *Runner) needsWidening(c *column, v format.Value) *format.Fault {
	if c.rule != nil { // Widening is no remedy for a value that would still be refused.
		if fault := c.rule.check(v, r); fault != nil {
			return fault
		}
	}
	wider := profileOf(c.Type)
	wider.add(v, &r.caster)
	return &format.Fault{Code: CodeNeedsWidening, Message: fmt.Sprintf(
		"%s, the type inferred from earlier rows, would change this value; set widen: true to let the column become %s, "+
			"then replay the row", c.Type, wider.choose(r.plan))}
}

func fitsNumber(whole, scale int) bool {
	return whole+scale <= schema.MaxPrecision && scale <= schema.MaxScale
}

// profile is what is known of a column's values.
type profile struct {
	types        uint32 // a bit for each format.Type seen
	whole, scale int    // the most digits that a Number needs on each side of its point
	notFloat     bool   // FLOAT would change some Number
	onlyText     bool   // some Number is beyond both NUMBER and FLOAT

	name     string
	declared *schema.Type
	stored   *schema.Type // the column's present type, if it exists
}

// profileOf describes all that a column of type t may already hold.
func profileOf(t schema.Type) *profile {
	p := &profile{stored: &t}
	switch t.Kind {
	case schema.Number:
		p.types, p.whole, p.scale, p.notFloat = 1<<format.Number, t.Precision-t.Scale, t.Scale, true
	case schema.Float:
		p.types = 1 << format.Float
	case schema.Text:
		p.types = 1 << format.String
	case schema.Binary:
		p.types = 1 << format.Binary
	case schema.Boolean:
		p.types = 1 << format.Bool
	case schema.Variant:
		p.types = 1 << format.Object
	default:
		p.types = 1 << cast.TemporalType(t.Kind)
	}
	return p
}

// add takes in a value that is typed and not null.
func (p *profile) add(v format.Value, c *cast.Caster) {
	p.types |= 1 << apparentType(v, c)
	if v.Type == format.Number {
		d, _ := cast.ParseDecimal(v.Data)
		p.whole, p.scale = max(p.whole, d.Whole()), max(p.scale, d.Scale())
		if !cast.FloatKeeps(v.Data) {
			p.notFloat, p.onlyText = true, p.onlyText || !fitsNumber(d.Whole(), d.Scale())
		}
	}
}

// inferredWhole is the digits before the point in the usual inferred numbers: enough for any 64-bit integer,
// and few enough that decimals can be added later without pushing a stored value out of range.
const inferredWhole = 20

// choose returns the narrowest type that holds every value of the profile.
//
// For a column that exists, that is always a type to which each possible stored value converts unharmed:
//   - NUMBER to a NUMBER with no fewer digits on either side of the point: the same number;
//   - NUMBER, BOOLEAN or BINARY to VARCHAR: the digits, true or false, hex;
//   - a date or time to VARCHAR: ISO 8601, with every digit of the second and any offset;
//   - anything to VARIANT: the same value, still of its own type.
//
// NUMBER never becomes FLOAT, which has too few digits. FLOAT never becomes VARCHAR, since Snowflake prints
// floats short. A timestamp never gains a zone, which would be a guess.
func (p *profile) choose(plan *Plan) schema.Type {
	const (
		numbers = 1<<format.Number | 1<<format.Float
		nested  = 1<<format.Object | 1<<format.Array
	)
	switch {
	case p.declared != nil:
		return *p.declared
	case p.types&nested != 0, p.stored != nil && p.stored.Kind == schema.Float:
		return schema.Of(schema.Variant)
	case p.types&^numbers == 0 && !p.onlyText:
		return p.chooseNumber()
	}
	switch p.types {
	case 1 << format.Bool:
		return schema.Of(schema.Boolean)
	case 1 << format.Binary:
		return schema.Of(schema.Binary)
	case 1 << format.Date:
		return schema.Of(schema.Date)
	case 1 << format.Time:
		return schema.Of(schema.Time)
	case 1 << format.TimestampNTZ:
		return schema.Of(schema.TimestampNTZ)
	case 1 << format.TimestampTZ:
		return schema.Of(schema.TimestampTZ)
	case 1<<format.TimestampNTZ | 1<<format.TimestampTZ:
		if plan.settings.Zone != nil && p.stored == nil {
			return schema.Of(schema.TimestampTZ)
		}
	}
	return schema.Of(schema.Text)
}

func (p *profile) chooseNumber() schema.Type {
	exact := p.types == 1<<format.Number && fitsNumber(p.whole, p.scale)
	switch {
	case exact && p.whole <= inferredWhole && p.scale <= 18:
		scale := (p.scale + 8) / 9 * 9 // in steps, so that a column is seldom widened
		return schema.Type{Kind: schema.Number, Precision: inferredWhole + scale, Scale: scale}
	case exact && p.scale == 0:
		return schema.Of(schema.Number)
	case !p.notFloat:
		return schema.Of(schema.Float)
	case exact:
		return schema.Type{Kind: schema.Number, Precision: schema.MaxPrecision, Scale: p.scale}
	}
	return schema.Of(schema.Variant)
}
