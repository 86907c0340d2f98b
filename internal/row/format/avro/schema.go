package avro

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/connect"
	"github.com/sluice/sluice/internal/row/format/typed"
	"github.com/sluice/sluice/internal/row/schema"
)

// wireType is how a value is encoded.
type wireType uint8

const (
	wireNull wireType = iota
	wireBoolean
	wireLong
	wireFloat
	wireDouble
	wireBytes
	wireFixed
	wireEnum
	wireRecord
	wireArray
	wireMap
	wireUnion
)

// node is a compiled schema. It is immutable, and may refer to itself.
type node struct {
	wire      wireType
	yields    format.Type
	column    schema.Type
	size      int            // fixed
	perSecond int64          // times and timestamps
	names     [][]byte       // a record's fields, an enum's symbols
	members   []typed.Member // a record's fields
	textRuns  []int          // for each of a record's fields, how many in a row from it on are strings
	parts     []*node        // a record's fields, a union's branches; the one type of an array's or map's values
	name      []byte         // the full name of a record, enum or fixed, and otherwise that of the primitive type
	choice    bool           // a union of several types besides null
	logical   *connect.Type  // what Kafka Connect or Debezium means by it, or nil
}

func (t *node) isText() bool { return t.wire == wireBytes && t.yields == format.String }

// isTextOrNull reports whether t is a string, or a union of a string and null.
func (t *node) isTextOrNull() bool {
	return t.isText() || t.wire == wireUnion && len(t.parts) == 2 && !t.choice && (t.parts[0].isText() || t.parts[1].isText())
}

// countTextRuns fills in textRuns, once a record has its fields.
func (t *node) countTextRuns() {
	t.textRuns = make([]int, len(t.parts)+1)
	for i, part := range slices.Backward(t.parts) {
		if part.isText() {
			t.textRuns[i] = 1 + t.textRuns[i+1]
		}
	}
}

// rowSchema is what the rows of a batch are read by.
type rowSchema struct {
	source  string
	root    *node // a record
	wrapped bool  // the schema is not a record, and root is one made to hold it
	// types are those of root's fields. hasLogical says that Connect or Debezium named a type anywhere in them.
	types      connect.Types
	hasLogical bool
}

// isBytes reports whether the whole schema is the type bytes, with or without a logical type.
func (s *rowSchema) isBytes() bool {
	return s.wrapped && s.root.parts[0].wire == wireBytes && s.root.parts[0].yields != format.String
}

var schemas typed.SchemaCache[*rowSchema]

var primitives = map[string]node{
	"null":    {wire: wireNull, column: schema.Of(schema.Variant)},
	"boolean": {wire: wireBoolean, yields: format.Bool, column: schema.Of(schema.Boolean)},
	"int":     {wire: wireLong, yields: format.Number, column: typed.WholeNumber},
	"long":    {wire: wireLong, yields: format.Number, column: typed.WholeNumber},
	"float":   {wire: wireFloat, yields: format.Float, column: schema.Of(schema.Float)},
	"double":  {wire: wireDouble, yields: format.Float, column: schema.Of(schema.Float)},
	"bytes":   {wire: wireBytes, yields: format.Binary, column: schema.Of(schema.Binary)},
	"string":  {wire: wireBytes, yields: format.String, column: schema.Of(schema.Text)},
	"fixed":   {wire: wireFixed, yields: format.Binary, column: schema.Of(schema.Binary)},
	"enum":    {wire: wireEnum, yields: format.String, column: schema.Of(schema.Text)},
	"record":  {wire: wireRecord, column: schema.Of(schema.Object)},
	"error":   {wire: wireRecord, column: schema.Of(schema.Object)},
	"map":     {wire: wireMap, column: schema.Of(schema.Object)},
	"array":   {wire: wireArray, column: schema.Of(schema.Array)},
	"union":   {wire: wireUnion, column: schema.Of(schema.Variant)},
}

var timeTypes = map[string]struct {
	yields    format.Type
	perSecond int64
}{
	"int date": {format.Date, 1}, "int time-millis": {format.Time, 1e3}, "long time-micros": {format.Time, 1e6},
	"long timestamp-millis": {format.TimestampLTZ, 1e3}, "long local-timestamp-millis": {format.TimestampNTZ, 1e3},
	"long timestamp-micros": {format.TimestampLTZ, 1e6}, "long local-timestamp-micros": {format.TimestampNTZ, 1e6},
	"long timestamp-nanos": {format.TimestampLTZ, 1e9}, "long local-timestamp-nanos": {format.TimestampNTZ, 1e9},
}

// The sizes of the fixed types that have a meaning.
const (
	uuidBytes     = 16
	durationBytes = 12
)

func compileSchema(source []byte) (*rowSchema, error) {
	if len(source) > typed.MaxSchemaBytes {
		return nil, &format.Error{Message: "the Avro schema is over 1 MiB; shorten it"}
	}
	parsed, err := avro.Parse(string(source), avro.WithLaxNames(nil))
	if err != nil {
		parsed, err = avro.Parse(MendSchema(string(source)), avro.WithLaxNames(nil))
	}
	if err != nil {
		return nil, &format.Error{Message: fmt.Sprintf("the Avro schema is not valid: %.300s", err)}
	}
	c := compiler{named: map[string]*node{}}
	root := c.compile(parsed.Root(), "")
	if c.err != nil {
		return nil, c.err
	}
	wrapped := root.wire != wireRecord || root.logical != nil
	if wrapped {
		root = &node{wire: wireRecord, names: [][]byte{[]byte("value")}, parts: []*node{root}}
		root.countTextRuns()
	}
	s := &rowSchema{source: string(source), root: root, wrapped: wrapped, hasLogical: c.hasLogical}
	s.types = logicalTyper{}.typeOf(root).Fields
	return s, nil
}

// MendSchema removes what writers and registries let pass, a strict parser refuses, and reading does not
// need: the defaults of fields, which often do not suit their types, and decimals of an impossible size, which
// Avro says to read as bytes. Text that is not JSON comes back as it is.
func MendSchema(text string) string {
	var root any
	decoder := json.NewDecoder(strings.NewReader(text))
	if decoder.UseNumber(); !json.Valid([]byte(text)) || decoder.Decode(&root) != nil {
		return text
	}
	mendType(root)
	mended, _ := json.Marshal(root) // It was JSON.
	return string(mended)
}

// mendType takes a type or a field, or a list of either.
func mendType(node any) {
	switch n := node.(type) {
	case []any:
		for _, item := range n {
			mendType(item)
		}
	case map[string]any:
		delete(n, "default")
		number := func(key string) float64 {
			text, _ := n[key].(json.Number)
			value, _ := text.Float64()
			return value
		}
		if precision, scale := number("precision"), number("scale"); n["logicalType"] == "decimal" && (precision < 1 || scale < 0 || scale > precision) {
			delete(n, "logicalType")
		}
		for _, key := range []string{"type", "fields", "items", "values"} {
			mendType(n[key])
		}
	}
}

type compiler struct {
	named      map[string]*node
	hasLogical bool
	err        error
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

func (c *compiler) compile(n *avro.SchemaNode, namespace string) *node {
	t, ok := primitives[n.Type]
	if !ok {
		known := cmp.Or(c.named[fullName(n.Type, namespace)], c.named[strings.TrimPrefix(n.Type, ".")])
		if known == nil {
			c.err = &format.Error{Message: fmt.Sprintf("the Avro schema uses the type %.80q before defining it; define it at its first use", n.Type)}
			return &t
		}
		return known
	}
	t.name = []byte(n.Type)
	if t.wire == wireRecord || t.wire == wireEnum || t.wire == wireFixed {
		name := fullName(n.Name, n.Namespace)
		t.name = []byte(name)
		c.named[name], namespace = &t, name[:max(strings.LastIndexByte(name, '.'), 0)]
	}
	t.logical = connectLogicalType(n)
	c.hasLogical = c.hasLogical || t.logical != nil
	switch t.size = n.Size; t.wire {
	case wireRecord:
		for i := range n.Fields {
			if n.Fields[i].Name == connect.TypeMember {
				c.err = &format.Error{Message: "the Avro schema has a field named " + connect.TypeMember + ", which Avro does not allow; rename it"}
			}
			t.members = append(t.members, typed.NewMember([]byte(n.Fields[i].Name)))
			t.names, t.parts = append(t.names, []byte(n.Fields[i].Name)), append(t.parts, c.compile(withFieldsLogicalType(&n.Fields[i]), namespace))
		}
		t.countTextRuns()
	case wireEnum:
		for _, symbol := range n.Symbols {
			t.names = append(t.names, []byte(symbol))
		}
	case wireArray:
		t.parts = []*node{c.compile(n.Items, namespace)}
	case wireMap:
		t.parts = []*node{c.compile(n.Values, namespace)}
	case wireUnion:
		c.compileUnion(&t, n, namespace)
	default:
		c.applyLogicalType(&t, n)
	}
	return &t
}

// withFieldsLogicalType returns a field's type. Some writers put the logical type beside it, not in it.
func withFieldsLogicalType(f *avro.SchemaField) *avro.SchemaNode {
	logical, _ := f.Props["logicalType"].(string)
	target := &f.Type
	for i := range f.Type.Branches {
		if target = &f.Type.Branches[i]; target.Type != "null" {
			break
		}
	}
	if logical != "" && target.LogicalType == "" {
		precision, _ := f.Props["precision"].(int64)
		scale, _ := f.Props["scale"].(int64)
		target.LogicalType, target.Precision, target.Scale = logical, int(precision), int(scale)
	}
	return &f.Type
}

// compileUnion gives a union of null and one other type that type's column.
func (c *compiler) compileUnion(t *node, n *avro.SchemaNode, namespace string) {
	var filled []*node
	for i := range n.Branches {
		branch := c.compile(&n.Branches[i], namespace)
		if t.parts = append(t.parts, branch); branch.wire != wireNull {
			filled = append(filled, branch)
		}
	}
	t.choice = len(filled) > 1
	if len(filled) == 1 {
		t.column = filled[0].column
	}
}

// applyLogicalType leaves one that is unknown, or does not suit its type, as that type. Avro asks for this.
func (c *compiler) applyLogicalType(t *node, n *avro.SchemaNode) {
	if unit, ok := timeTypes[n.Type+" "+n.LogicalType]; ok {
		t.yields, t.perSecond, t.column = unit.yields, unit.perSecond, schema.Of(schema.Date+schema.Kind(unit.yields-format.Date))
	}
	switch {
	case t.yields != format.Binary:
	case n.LogicalType == "decimal" && n.Precision > typed.MaxDecimalDigits:
		c.err = &format.Error{Message: fmt.Sprintf("the Avro schema has a decimal of over %d digits; declare a smaller precision", typed.MaxDecimalDigits)}
	case n.LogicalType == "decimal" && n.Precision > 0 && n.Scale >= 0 && n.Scale <= n.Precision:
		t.yields, t.column = format.Number, schema.Type{Kind: schema.Number, Precision: n.Precision, Scale: n.Scale}
	case n.LogicalType == "uuid" && t.size == uuidBytes:
		t.yields, t.column = format.String, schema.Of(schema.Text)
	case n.LogicalType == "duration" && t.size == durationBytes:
		t.yields, t.column = format.Object, schema.Of(schema.Object)
	}
}
