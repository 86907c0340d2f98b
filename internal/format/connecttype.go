package format

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/schema"
)

// connectForm is how Kafka Connect writes, in JSON, a value that JSON has no type for.
type connectForm uint8

const (
	connectPlain      connectForm = iota
	connectBytes                  // base64
	connectDecimal                // the unscaled integer in base64, or a number
	connectAnyDecimal             // an object of such an integer and its scale
	connectCount                  // of days, or of parts of a second
	connectJSON                   // a document in a string
)

// connectType says how to read one field. It is immutable.
type connectType struct {
	form      connectForm
	scale     int
	yields    Type         // of a count
	perSecond int64        // of a count; 0 for days
	column    *schema.Type // nil leaves it to inference
}

// connectTypes gives types by field name.
type connectTypes map[string]*connectType

func plainType(k schema.Kind) *connectType { return &connectType{column: new(schema.Of(k))} }

func countType(yields Type, perSecond int64) *connectType {
	return &connectType{form: connectCount, yields: yields, perSecond: perSecond, column: new(schema.Of(schema.Date + schema.Kind(yields-Date)))}
}

// decimalType narrows a precision that Snowflake lacks. A value that needs it is then refused, never rounded.
func decimalType(precision, scale int) *connectType {
	t := &connectType{form: connectDecimal, scale: scale, column: new(schema.Of(schema.Text))}
	if precision < max(scale, 1) || precision > schema.MaxPrecision || scale < 0 {
		precision = schema.MaxPrecision
	}
	if scale <= schema.MaxScale {
		t.column = &schema.Type{Kind: schema.Number, Precision: precision, Scale: max(scale, 0)}
	}
	return t
}

// settingTypes are the types that a stream's settings can give a field, beside decimal(P,S).
var settingTypes = connectTypes{
	"plain":            {},
	"bytes":            {form: connectBytes, column: new(schema.Of(schema.Binary))},
	"json":             {form: connectJSON, column: new(schema.Of(schema.Variant))},
	"variable_decimal": {form: connectAnyDecimal},
	"date":             countType(Date, 0),
	"time_millis":      countType(Time, 1e3), "timestamp_millis": countType(TimestampNTZ, 1e3),
	"time_micros": countType(Time, 1e6), "timestamp_micros": countType(TimestampNTZ, 1e6),
	"time_nanos": countType(Time, 1e9), "timestamp_nanos": countType(TimestampNTZ, 1e9),
}

const connectDecimalName = "org.apache.kafka.connect.data.Decimal"

// namedTypes are the logical types of Connect and Debezium that say more than the type beneath them.
var namedTypes = connectTypes{
	"org.apache.kafka.connect.data.Date":      settingTypes["date"],
	"org.apache.kafka.connect.data.Time":      settingTypes["time_millis"],
	"org.apache.kafka.connect.data.Timestamp": settingTypes["timestamp_millis"],
	"io.debezium.time.Date":                   settingTypes["date"],
	"io.debezium.time.Time":                   settingTypes["time_millis"],
	"io.debezium.time.MicroTime":              settingTypes["time_micros"],
	"io.debezium.time.NanoTime":               settingTypes["time_nanos"],
	"io.debezium.time.Timestamp":              settingTypes["timestamp_millis"],
	"io.debezium.time.MicroTimestamp":         settingTypes["timestamp_micros"],
	"io.debezium.time.NanoTimestamp":          settingTypes["timestamp_nanos"],
	"io.debezium.time.ZonedTimestamp":         plainType(schema.TimestampTZ),
	"io.debezium.data.Json":                   settingTypes["json"],
	"io.debezium.data.VariableScaleDecimal":   settingTypes["variable_decimal"],
}

var connectPrimitives = connectTypes{
	"int8": {column: &wholeNumber}, "int16": {column: &wholeNumber}, "int32": {column: &wholeNumber}, "int64": {column: &wholeNumber},
	"float": plainType(schema.Float), "double": plainType(schema.Float),
	"boolean": plainType(schema.Boolean), "string": plainType(schema.Text), "bytes": settingTypes["bytes"],
	"struct": plainType(schema.Object), "array": plainType(schema.Array), "map": plainType(schema.Variant),
}

// parseSettingType reads a name of settingTypes, or decimal(P,S).
func parseSettingType(text string) (*connectType, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	var precision, scale int
	if _, err := fmt.Sscanf(text, "decimal(%d,%d)", &precision, &scale); err == nil && scale >= 0 && scale <= min(precision, maxDecimalDigits) {
		return decimalType(precision, scale), nil
	}
	if t := settingTypes[text]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%q is not a type; use decimal(PRECISION,SCALE), %s", text, strings.Join(slices.Sorted(maps.Keys(settingTypes)), ", "))
}

// connectNode is a schema as Connect's JSON converter embeds it.
type connectNode struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Fields     []connectNode     `json:"fields"`
	Parameters map[string]string `json:"parameters"`
}

// connectSchema is the types of a message's fields, and those of the row within it if it is a change event.
type connectSchema struct {
	source        []byte
	fields, image connectTypes
}

var (
	connectSchemas schemaCache[*connectSchema]

	faultConnectSchema = &Fault{Code: CodeInvalidSchema, Message: "the embedded schema is not one that Kafka Connect writes; " +
		"send the message as its JSON converter made it"}
)

func compileConnect(source []byte) (*connectSchema, error) {
	var root connectNode
	if len(source) > maxSchemaBytes || json.Unmarshal(source, &root) != nil {
		return nil, faultConnectSchema
	}
	s := &connectSchema{source: slices.Clone(source), fields: root.fieldTypes()}
	for _, f := range root.Fields {
		if f.Field == "after" {
			s.image = f.fieldTypes()
		}
	}
	if slices.Contains(slices.Collect(maps.Values(s.fields)), nil) || slices.Contains(slices.Collect(maps.Values(s.image)), nil) {
		return nil, faultConnectSchema
	}
	return s, nil
}

// fieldTypes gives nil for a field whose type cannot be understood.
func (n *connectNode) fieldTypes() connectTypes {
	types := connectTypes{}
	for _, f := range n.Fields {
		types[f.Field] = cmp.Or(logicalType(f.Name, f.Parameters), connectPrimitives[f.Type])
		if f.Name == connectDecimalName {
			types[f.Field] = logicalType(f.Name, f.Parameters)
		}
	}
	return types
}

// logicalType returns nil for a name that adds nothing, and for a decimal that lacks its scale.
func logicalType(name string, parameters map[string]string) *connectType {
	if name != connectDecimalName {
		return namedTypes[name]
	}
	precision, _ := strconv.Atoi(parameters["connect.decimal.precision"]) // It is optional.
	scale, err := strconv.Atoi(parameters["scale"])
	if err != nil || max(scale, -scale) > maxDecimalDigits {
		return nil
	}
	return decimalType(precision, scale)
}

// imageTypes returns the types of the row within a change event that is written in Avro. By then Avro's own
// logical types have been decoded.
func (s *avroSchema) imageTypes() connectTypes {
	types := connectTypes{}
	after := slices.IndexFunc(s.root.names, func(name []byte) bool { return string(name) == "after" })
	if after < 0 {
		return types
	}
	image := s.root.parts[after].filled()
	if image.wire != avroRecord {
		return types
	}
	for i, part := range image.parts {
		t, name := part.filled(), string(image.names[i])
		switch named := namedTypes[t.connectName]; {
		case t.yields == Number && t.wire != avroLong:
			types[name] = decimalType(t.column.Precision, t.column.Scale)
		case t.yields == Binary:
			types[name] = settingTypes["bytes"]
		case named != nil:
			types[name] = named
		default:
			types[name] = &connectType{column: &part.column}
		}
	}
	return types
}

// filled returns the other branch of a union with null, and any other type as it is.
func (t *avroType) filled() *avroType {
	if t.wire == avroUnion && len(t.parts) == 2 {
		if i := slices.IndexFunc(t.parts, func(p *avroType) bool { return p.wire == avroNull }); i >= 0 {
			return t.parts[1-i]
		}
	}
	return t
}
