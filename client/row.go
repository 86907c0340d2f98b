package client

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// encodeRow returns one line. It checks raw JSON because a broken row could run
// into its neighbours, and its errors never quote the row.
func encodeRow(row any) ([]byte, error) {
	var line []byte
	switch row := row.(type) {
	case []byte:
		line = bytes.TrimSpace(row)
	case json.RawMessage:
		line = bytes.TrimSpace(row)
	default:
		line, err := json.Marshal(row)
		if e, ok := errors.AsType[*json.UnsupportedValueError](err); ok && e.Value.CanFloat() {
			return nil, fmt.Errorf(`sluice: encode the row: %w; send it as the string "NaN", "Infinity" or "-Infinity"`, err)
		}
		if err != nil {
			return nil, fmt.Errorf("sluice: encode the row: %w", err)
		}
		if line[0] != '{' {
			return nil, fmt.Errorf("sluice: a row must encode to a JSON object, which this %T does not", row)
		}
		return hexFields(line, bytesIn(row))
	}
	if !json.Valid(line) || line[0] != '{' {
		return nil, errors.New("sluice: a row given as bytes must be one valid JSON object; use SendBatch for several")
	}
	if bytes.IndexByte(line, '\n') < 0 && bytes.IndexByte(line, '\r') < 0 {
		return line, nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, line)
	return compact.Bytes(), err
}

// hexFields respells the named fields of an encoded row. Left in base64, some
// values would pass for hex, and be stored as other bytes.
func hexFields(line []byte, fields map[string][][]byte) ([]byte, error) {
	if len(fields) == 0 {
		return line, nil
	}
	var respelled []byte
	copied, decoder := 0, json.NewDecoder(bytes.NewReader(line))
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var key json.Token
		var value json.RawMessage
		if key, err = decoder.Token(); err == nil {
			err = decoder.Decode(&value)
		}
		name, _ := key.(string)
		// A field of a struct may be hidden by another of its name.
		var data []byte
		spelled := func(candidate []byte) bool { return bytes.Equal(candidate, data) }
		if fields[name] != nil && json.Unmarshal(value, &data) == nil && slices.ContainsFunc(fields[name], spelled) {
			end := int(decoder.InputOffset())
			respelled = append(respelled, line[copied:end-len(value)]...)
			respelled, copied = append(hex.AppendEncode(append(respelled, '"'), data), '"'), end
		}
	}
	return append(respelled, line[copied:]...), err
}

// bytesIn returns, by name, the fields of a row that encoding/json spells in base64.
func bytesIn(row any) (fields map[string][][]byte) {
	note := func(name string, v reflect.Value) {
		if v = plainValue(v); v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 && v.Len() > 0 {
			if fields == nil {
				fields = map[string][][]byte{}
			}
			fields[name] = append(fields[name], v.Bytes())
		}
	}
	if row, ok := row.(map[string]any); ok { // This needs no allocation.
		for name, value := range row {
			note(name, reflect.ValueOf(value))
		}
		return fields
	}
	switch v := plainValue(reflect.ValueOf(row)); {
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		for key, value := range v.Seq2() {
			note(key.String(), value)
		}
	case v.Kind() == reflect.Struct:
		for _, f := range fieldsToSearch(v.Type()) {
			if value, err := v.FieldByIndexErr(f.Index); err == nil {
				note(f.Name, value)
			}
		}
	}
	return fields
}

// plainValue follows pointers and interfaces. It returns the zero Value for
// nil, and for bytes that spell themselves.
func plainValue(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Slice {
		return v
	}
	t := v.Type()
	if v.CanAddr() {
		t = reflect.PointerTo(t)
	}
	if t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return reflect.Value{}
	}
	return v
}

var searchedFields sync.Map // by type

// fieldsToSearch returns the fields of a struct that could hold bytes, under their JSON names.
func fieldsToSearch(t reflect.Type) []reflect.StructField {
	known, ok := searchedFields.Load(t)
	if !ok {
		known, _ = searchedFields.LoadOrStore(t, promotedFields(t, nil, nil))
	}
	return known.([]reflect.StructField)
}

// promotedFields includes those that Go hides by name, since JSON goes by their tags.
func promotedFields(t reflect.Type, index []int, within []reflect.Type) (fields []reflect.StructField) {
	if slices.Contains(within, t) {
		return nil
	}
	for f := range t.Fields() {
		inner, kind, tag := f.Type, f.Type.Kind(), f.Tag.Get("json")
		if kind == reflect.Pointer {
			inner = inner.Elem()
		}
		name, _, _ := strings.Cut(tag, ",")
		f.Index = slices.Concat(index, f.Index)
		switch {
		case tag == "-":
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			fields = append(fields, promotedFields(inner, f.Index, append(within, t))...)
		case f.IsExported() && (kind == reflect.Slice || kind == reflect.Pointer || kind == reflect.Interface):
			f.Name = cmp.Or(name, f.Name)
			fields = append(fields, f)
		}
	}
	return fields
}
