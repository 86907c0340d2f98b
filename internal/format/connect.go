package format

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"strconv"
)

var (
	faultNotBase64 = &Fault{Code: "invalid_value", Message: "is not base64; set the connector's binary.handling.mode to bytes or base64"}
	faultNotCount  = &Fault{Code: "invalid_value", Message: "is not a whole count of days or of parts of a second; check the field's type"}
	faultNoScale   = &Fault{Code: "invalid_value", Message: "is not a decimal with its scale; check the field's type"}
	faultNoPayload = &Fault{Code: CodeInvalidSchema, Message: `the message is not {"schema": ..., "payload": ...}; ` +
		"if it has no embedded schema, read it as plain JSON"}
)

// connectReader makes rows of JSON that Kafka Connect wrote, decoding each value by its declared type.
type connectReader struct {
	avroReader // for its decimals, which Connect encodes in the same way
	// hexBytes says that binary values are in hex, as they are once Avro or Protobuf has been made JSON.
	hexBytes bool
	embedded *connectSchema // the latest
	// names and lastNames hold the field names of this row and the one before, to tell when Shape must change.
	names, lastNames []byte
}

func (r *connectReader) begin(number int) {
	r.startRow()
	r.row.Fields, r.row.Number, r.row.Skip, r.row.Source = r.row.Fields[:0], number, false, Value{}
	r.names, r.lastNames = r.lastNames[:0], r.names
}

// add appends a field, decoded as t says. A nil t leaves it as it is.
func (r *connectReader) add(name []byte, v Value, t *connectType) {
	f := Field{Name: name, Value: v}
	if r.field = name; t != nil {
		f.Value, f.Declared = r.decode(v, t), t.column
	}
	r.row.Fields, r.names = append(r.row.Fields, f), AppendDelimited(r.names, name)
}

func (r *connectReader) end() *Row {
	if !bytes.Equal(r.names, r.lastNames) || r.row.Shape == 0 {
		r.row.Shape++
	}
	r.row.Fault = r.fault
	return &r.row
}

func (r *connectReader) failed(f *Fault) *Row {
	r.field = nil
	r.refuse(f)
	return r.end()
}

func (r *connectReader) skipped() *Row {
	r.row.Skip = true
	return r.end()
}

// unwrap takes apart a message that embeds its schema. ok is false for any other. The schema is empty if the
// message gives null for it.
func (r *connectReader) unwrap(message []Field) (payload Value, s *connectSchema, ok bool) {
	if len(message) != 2 {
		return Value{}, nil, false
	}
	described, body := message[0], message[1]
	if string(body.Name) == "schema" {
		described, body = body, described
	}
	if string(described.Name) != "schema" || string(body.Name) != "payload" {
		return Value{}, nil, false
	}
	if described.Type == Null {
		return body.Value, &noConnectSchema, true
	}
	if r.embedded == nil || !bytes.Equal(r.embedded.source, described.Data) {
		var err error
		if r.embedded, err = connectSchemas.get(described.Data, compileConnect); err != nil {
			r.refuse(faultConnectSchema)
			return body.Value, &noConnectSchema, true
		}
		r.row.Shape++ // The names may be the same, and their types not.
	}
	return body.Value, r.embedded, true
}

var noConnectSchema connectSchema

// readEmbedded makes a row of the payload of a message that embeds its schema.
func (r *connectReader) readEmbedded(message *Row) *Row {
	r.begin(message.Number)
	payload, s, ok := r.unwrap(message.Fields)
	switch {
	case !ok:
		return r.failed(faultNoPayload)
	case payload.Type == Null:
		return r.skipped()
	case payload.Type != Object:
		return r.failed(faultNotAnObject)
	}
	for c := Members(payload, &r.arena); c.Next(); {
		r.add(c.Name, c.Value, s.fields[string(c.Name)])
	}
	return r.end()
}

// readTyped gives a row the types that were declared for it elsewhere.
func (r *connectReader) readTyped(row *Row, types connectTypes) *Row {
	r.begin(row.Number)
	for _, f := range row.Fields {
		r.add(f.Name, f.Value, types[string(f.Name)])
	}
	return r.end()
}

// decode leaves a value alone if it is not in its type's encoded form: converters can be set to write
// decimals as numbers, and times as text.
func (r *connectReader) decode(v Value, t *connectType) Value {
	switch {
	case t.form == connectBytes && v.Type == String:
		return Value{Type: Binary, Data: r.binary(v.Data)}
	case t.form == connectDecimal && v.Type == String:
		return r.scaled(v.Data, t.scale)
	case t.form == connectAnyDecimal && v.Type == Object:
		return r.anyDecimal(v)
	case t.form == connectCount && v.Type == Number:
		return r.count(v.Data, t)
	case t.form == connectJSON && v.Type == String:
		// A database's JSON may repeat a key. Such a document is kept as text.
		if parsed, fault := ParseJSON(v.Data, &r.arena); fault == nil {
			return parsed
		}
	}
	return v
}

func (r *connectReader) binary(text []byte) []byte {
	decode := base64.StdEncoding.AppendDecode
	if r.hexBytes {
		decode = hex.AppendDecode
	}
	data, err := decode(r.arena.Tail(), text)
	if err != nil {
		r.refuse(faultNotBase64)
	}
	return r.arena.Keep(data)
}

func (r *connectReader) scaled(text []byte, scale int) Value {
	unscaled := r.binary(text)
	if len(unscaled) == 0 {
		r.refuse(faultNoScale)
	}
	v := r.decimal(unscaled, max(scale, 0))
	if scale < 0 && v.Type == Number {
		v = r.made(Number, strconv.AppendInt(append(v.Data, 'e'), int64(-scale), 10))
	}
	return r.keep(v)
}

func (r *connectReader) anyDecimal(v Value) Value {
	scale, ok := wholeOf(member(v, "scale", &r.arena).Data)
	unscaled := member(v, "value", &r.arena)
	if !ok || max(scale, -scale) > maxDecimalDigits || unscaled.Type != String {
		r.refuse(faultNoScale)
		return Value{}
	}
	return r.scaled(unscaled.Data, int(scale))
}

func (r *connectReader) count(text []byte, t *connectType) Value {
	const mostDays = 1 << 31
	n, ok := wholeOf(text)
	switch {
	case !ok:
		r.refuse(faultNotCount)
		return Value{}
	case t.yields == Date:
		return r.keep(r.moment(Date, min(max(n, -mostDays), mostDays)*secondsPerDay, 0))
	}
	return r.keep(r.moment(t.yields, n/t.perSecond, n%t.perSecond*(1e9/t.perSecond)))
}

func wholeOf(text []byte) (int64, bool) {
	if len(text) == 0 { // An error would be allocated.
		return 0, false
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	return n, err == nil
}

// member returns null if the object has no such member.
func member(object Value, name string, a *Arena) Value {
	for c := Members(object, a); c.Next(); {
		if string(c.Name) == name {
			return c.Value
		}
	}
	return Value{}
}
