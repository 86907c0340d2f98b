package sqlvalue

import (
	"bytes"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"
)

// JSON is a semi-structured value in canonical text: compact, keys sorted,
// strings escaped one way, and fractions without trailing zeros. Equal values
// therefore have equal text, and numbers keep every digit.
type JSON string

// JSONNull is the null inside a VARIANT, which is not SQL NULL.
const JSONNull JSON = "null"

// Kind says what j holds: Object, Array, Text, Boolean, Null, Number, or Float
// for a number written with an exponent.
func (j JSON) Kind() Kind {
	switch j[0] {
	case '{':
		return Object
	case '[':
		return Array
	case '"':
		return Text
	case 't', 'f':
		return Boolean
	case 'n':
		return Null
	}
	if strings.ContainsAny(string(j), "eE") {
		return Float
	}
	return Number
}

// Text returns a string's contents, or any other value's JSON text.
func (j JSON) Text() string {
	if j[0] != '"' {
		return string(j)
	}
	s, _ := unescape(string(j[1 : len(j)-1])) // Canonical text always decodes.
	return s
}

// Indented gives j the way Snowflake returns it to a driver.
func (j JSON) Indented() string {
	var out bytes.Buffer
	if json.Indent(&out, []byte(j), "", "  ") != nil {
		return string(j)
	}
	return out.String()
}

// valueEnd returns the position after the key or value that starts at i.
func (j JSON) valueEnd(i int) int {
	for depth := 0; ; i++ {
		switch j[i] {
		case '"':
			for i++; j[i] != '"'; i++ {
				if j[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return i
			}
		case ',', ':':
			if depth == 0 {
				return i
			}
		}
	}
}

// Members yields an object's pairs in key order, and nothing for other values.
func (j JSON) Members() iter.Seq2[string, JSON] {
	return func(yield func(string, JSON) bool) {
		for i := 1; j[0] == '{' && i < len(j)-1; {
			colon := j.valueEnd(i)
			end := j.valueEnd(colon + 1)
			if !yield(j[i:colon].Text(), j[colon+1:end]) {
				return
			}
			i = end + 1
		}
	}
}

// Elements returns an array's values, and nothing for other values.
func (j JSON) Elements() []JSON {
	var elements []JSON
	for i := 1; j[0] == '[' && i < len(j)-1; {
		end := j.valueEnd(i)
		elements, i = append(elements, j[i:end]), end+1
	}
	return elements
}

// Field returns an object's value under exactly this key.
func (j JSON) Field(key string) (JSON, bool) {
	for k, v := range j.Members() {
		if k == key {
			return v, true
		}
	}
	return "", false
}

// JSONString returns s as a JSON string.
func JSONString(s string) JSON { return JSON(appendQuoted(nil, s)) }

// JSONArray returns the array of these elements.
func JSONArray(elements ...JSON) JSON {
	parts := make([]string, len(elements))
	for i, e := range elements {
		parts[i] = string(e)
	}
	return JSON("[" + strings.Join(parts, ",") + "]")
}

// JSONObject returns the object of these members.
func JSONObject(members map[string]JSON) JSON {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(members)) {
		parts = append(parts, string(JSONString(key)+":"+members[key]))
	}
	return JSON("{" + strings.Join(parts, ",") + "}")
}
