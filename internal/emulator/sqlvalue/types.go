// Package sqlvalue holds the local Snowflake's types and values and every
// conversion between them. It shares no code with the gateway's casts, so that
// each checks the other.
//
// A value is nil for SQL NULL, and otherwise by Kind:
//
//	Number                   Decimal, at the type's scale
//	Float                    float64
//	Text                     string
//	Binary                   []byte
//	Boolean                  bool
//	Date, Time, NTZ          time.Time in UTC; a Time falls on 1970-01-01
//	LTZ, TZ                  time.Time in the session's zone, or at its own offset
//	Variant, Object, Array   JSON
//
// Times keep microseconds.
package sqlvalue

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
)

// Kind is a type without its size. The text is Snowflake's name for it.
type Kind string

// The kinds. Null is the type of a bare NULL, which fits anywhere.
const (
	Null    Kind = ""
	Number  Kind = "NUMBER"
	Float   Kind = "FLOAT"
	Text    Kind = "VARCHAR"
	Binary  Kind = "BINARY"
	Boolean Kind = "BOOLEAN"
	Date    Kind = "DATE"
	Time    Kind = "TIME"
	NTZ     Kind = "TIMESTAMP_NTZ"
	LTZ     Kind = "TIMESTAMP_LTZ"
	TZ      Kind = "TIMESTAMP_TZ"
	Variant Kind = "VARIANT"
	Object  Kind = "OBJECT"
	Array   Kind = "ARRAY"
)

// Limits and defaults of the sized types.
const (
	MaxPrecision        = 38
	DefaultTextLength   = 16777216
	MaxTextLength       = 134217728
	defaultBinaryLength = 8388608
	maxBinaryLength     = 67108864
	maxTimeScale        = 9
)

// Type is a column's or an expression's type. Scale is also the number of
// fractional digits of a time.
type Type struct {
	Kind      Kind `json:"kind"`
	Precision int  `json:"precision,omitempty"`
	Scale     int  `json:"scale,omitempty"`
	Length    int  `json:"length,omitempty"`
}

// Type returns the kind at its default size.
func (k Kind) Type() Type {
	t := Type{Kind: k}
	switch {
	case k == Number:
		t.Precision = MaxPrecision
	case k == Text:
		t.Length = DefaultTextLength
	case k == Binary:
		t.Length = defaultBinaryLength
	case k == Time || k.IsTimestamp():
		t.Scale = maxTimeScale
	}
	return t
}

// IsTimestamp reports whether k is one of the three timestamp kinds.
func (k Kind) IsTimestamp() bool { return k == NTZ || k == LTZ || k == TZ }

// IsTemporal reports whether values of k are time.Time.
func (k Kind) IsTemporal() bool { return k == Date || k == Time || k.IsTimestamp() }

// IsJSON reports whether values of k are JSON.
func (k Kind) IsJSON() bool { return k == Variant || k == Object || k == Array }

// IsNumeric reports whether k is Number or Float.
func (k Kind) IsNumeric() bool { return k == Number || k == Float }

// NumberType returns NUMBER(precision, scale), held to what Snowflake can represent.
func NumberType(precision, scale int) Type {
	scale = min(max(scale, 0), MaxPrecision-1)
	return Type{Kind: Number, Precision: min(max(precision, scale, 1), MaxPrecision), Scale: scale}
}

// Digits is the number of digits that a NUMBER has before its point.
func (t Type) Digits() int { return t.Precision - t.Scale }

// String spells the type as DESCRIBE TABLE does.
func (t Type) String() string {
	switch {
	case t.Kind == Null:
		return "NULL"
	case t.Kind == Number:
		return fmt.Sprintf("NUMBER(%d,%d)", t.Precision, t.Scale)
	case t.Kind == Text || t.Kind == Binary:
		return fmt.Sprintf("%s(%d)", t.Kind, t.Length)
	case t.Kind == Time || t.Kind.IsTimestamp():
		return fmt.Sprintf("%s(%d)", t.Kind, t.Scale)
	}
	return string(t.Kind)
}

// WireName is the kind's name in result sets and in SHOW COLUMNS.
func (k Kind) WireName() string {
	if name, ok := map[Kind]string{Number: "FIXED", Float: "REAL", Text: "TEXT", Null: "TEXT"}[k]; ok {
		return name
	}
	return string(k)
}

var typeNames = func() map[string]Type {
	types := map[string]Type{}
	for names, t := range map[string]Type{
		"NUMBER,DECIMAL,DEC,NUMERIC,INT,INTEGER,BIGINT,SMALLINT,TINYINT,BYTEINT":                       Number.Type(),
		"FLOAT,FLOAT4,FLOAT8,REAL,DOUBLE,DOUBLE PRECISION":                                             Float.Type(),
		"VARCHAR,STRING,TEXT,NVARCHAR,NVARCHAR2,VARCHAR2,CHAR VARYING,CHARACTER VARYING,NCHAR VARYING": Text.Type(),
		"CHAR,CHARACTER,NCHAR": {Kind: Text, Length: 1},
		"BINARY,VARBINARY":     Binary.Type(),
		"BOOLEAN,BOOL":         Boolean.Type(),
		"DATE":                 Date.Type(),
		"TIME":                 Time.Type(),
		"TIMESTAMP,DATETIME,TIMESTAMP_NTZ,TIMESTAMPNTZ,TIMESTAMP WITHOUT TIME ZONE": NTZ.Type(),
		"TIMESTAMP_LTZ,TIMESTAMPLTZ,TIMESTAMP WITH LOCAL TIME ZONE":                 LTZ.Type(),
		"TIMESTAMP_TZ,TIMESTAMPTZ,TIMESTAMP WITH TIME ZONE":                         TZ.Type(),
		"VARIANT": Variant.Type(),
		"OBJECT":  Object.Type(),
		"ARRAY":   Array.Type(),
	} {
		for name := range strings.SplitSeq(names, ",") {
			types[name] = t
		}
	}
	return types
}()

// NamedType resolves a type's name or synonym and its size arguments.
func NamedType(name string, args ...int) (Type, error) {
	t, ok := typeNames[strings.ToUpper(name)]
	if !ok {
		return t, sqlerr.NotEmulated("the data type %s", name)
	}
	switch {
	case len(args) == 0:
	case t.Kind == Number && len(args) <= 2:
		t.Precision = args[0]
		if len(args) == 2 {
			t.Scale = args[1]
		}
		ok = t == NumberType(t.Precision, t.Scale)
	case len(args) > 1:
		ok = false
	case t.Kind == Text:
		t.Length, ok = args[0], args[0] >= 1 && args[0] <= MaxTextLength
	case t.Kind == Binary:
		t.Length, ok = args[0], args[0] >= 1 && args[0] <= maxBinaryLength
	case t.Kind == Time || t.Kind.IsTimestamp():
		t.Scale, ok = args[0], args[0] >= 0 && args[0] <= maxTimeScale
	default:
		ok = false
	}
	if !ok {
		return t, sqlerr.BadProperty.Compilef("invalid size %v for type %s", args, name)
	}
	return t, nil
}

// precedence says which of two kinds the other is converted to where they meet.
var precedence = map[Kind]int{Object: 1, Array: 1, Variant: 2, Text: 3, Number: 4, Float: 5, Boolean: 6, Time: 7, Date: 7, NTZ: 8, LTZ: 9, TZ: 10}

// Common returns the type to which a and b are both converted when they are
// compared or are branches of one expression.
func Common(a, b Type) (Type, bool) {
	if a.Kind == Null || b.Kind == Null {
		return cmp.Or(a, b), true
	}
	if a.Kind == b.Kind {
		if a.Kind == Number {
			scale := max(a.Scale, b.Scale)
			return NumberType(max(a.Digits(), b.Digits())+scale, scale), true
		}
		return Type{Kind: a.Kind, Scale: max(a.Scale, b.Scale), Length: max(a.Length, b.Length)}, true
	}
	if precedence[a.Kind] < precedence[b.Kind] {
		a, b = b, a
	}
	switch {
	case a.Kind == Binary || b.Kind == Binary || a.Kind == Time && b.Kind.IsTemporal() || b.Kind == Time,
		a.Kind.IsTemporal() && (b.Kind.IsNumeric() || b.Kind == Boolean),
		(b.Kind == Object || b.Kind == Array) && a.Kind != Variant:
		return Type{}, false
	case a.Kind == Number && b.Kind == Text:
		return Common(a, NumberType(18, 5))
	case a.Kind == Number && b.Kind == Variant:
		return Float.Type(), true
	}
	return a.Kind.Type(), true
}

// Typed is a value together with its type.
type Typed struct {
	Type  Type
	Value any
}

// Column is a column of a result.
type Column struct {
	Name    string
	Type    Type
	NotNull bool
}
