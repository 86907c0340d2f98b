package sqlfunc

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

var errDuplicateKey = sqlerr.DuplicateKey.Errorf("Duplicate field key")

func init() {
	define("PARSE_JSON", "t", variant, func(_ *Call, a values) (any, error) {
		if strings.TrimSpace(a.text(0)) == "" {
			return nil, nil
		}
		return val.ParseJSON(a.text(0))
	})
	native("TO_JSON", "j", text, "$1")
	native("STRIP_NULL_VALUE", "j", variant, "nullif($1, 'null')")
	define("GET", "j*", variant, get)
	define("GET_IGNORE_CASE", "jt", variant, getIgnoreCase)
	define("GET_PATH", "jt", variant, func(c *Call, a values) (any, error) { return getPath(c, a.json(0), a.text(1)) })
	define("JSON_EXTRACT_PATH_TEXT", "tt", text, extractPathText)
	textual("TYPEOF", "v", func(a values) string { return typeOf(a.json(0)) })
	for name, types := range map[string]string{
		"NULL_VALUE": "NULL_VALUE", "OBJECT": "OBJECT", "ARRAY": "ARRAY", "BOOLEAN": "BOOLEAN", "VARCHAR": "VARCHAR", "CHAR": "VARCHAR",
		"INTEGER": "INTEGER", "DECIMAL": "INTEGER DECIMAL", "DOUBLE": "INTEGER DECIMAL DOUBLE", "REAL": "INTEGER DECIMAL DOUBLE",
	} {
		define("IS_"+name, "v", boolean, func(_ *Call, a values) (any, error) { return strings.Contains(types, typeOf(a.json(0))), nil })
	}
	defineObjectFunctions()
	defineArrayFunctions()
}

func defineObjectFunctions() {
	define("OBJECT_CONSTRUCT OBJECT_CONSTRUCT_KEEP_NULL", "|v+", pairsType, objectConstruct).seesNulls = true
	define("OBJECT_INSERT", "otv|b", object, objectInsert).seesNulls = true
	define("OBJECT_DELETE OBJECT_PICK", "ov+", object, func(c *Call, a values) (any, error) {
		keys := map[string]bool{}
		for i := range a[1:] {
			for _, key := range append(a.json(i+1).Elements(), a.json(i+1)) {
				keys[key.Text()] = true
			}
		}
		members := maps.Collect(a.json(0).Members())
		maps.DeleteFunc(members, func(key string, _ val.JSON) bool { return keys[key] == (c.Name == "OBJECT_DELETE") })
		return val.JSONObject(members), nil
	})
	define("OBJECT_KEYS", "o", array, func(_ *Call, a values) (any, error) {
		return stringArray(slices.Sorted(maps.Keys(maps.Collect(a.json(0).Members())))), nil
	})
}

func defineArrayFunctions() {
	define("ARRAY_CONSTRUCT ARRAY_CONSTRUCT_COMPACT", "|v+", array, func(c *Call, a values) (any, error) {
		var elements []val.JSON
		for _, v := range a {
			if v != nil || c.Name == "ARRAY_CONSTRUCT" {
				elements = append(elements, val.ToJSON(v, val.Variant))
			}
		}
		return val.JSONArray(elements...), nil
	}).seesNulls = true
	define("ARRAY_SIZE", "j", integer, func(_ *Call, a values) (any, error) {
		if a.json(0).Kind() != val.Array {
			return nil, nil
		}
		return len(a.json(0).Elements()), nil
	})
	define("ARRAY_CONTAINS", "va", boolean, func(_ *Call, a values) (any, error) {
		if a[1] == nil {
			return nil, nil
		}
		if found := slices.Contains(a.json(1).Elements(), val.ToJSON(a[0], val.Variant)); found || a[0] != nil {
			return found, nil
		}
		return nil, nil
	}).seesNulls = true
	define("ARRAY_POSITION", "va", integer, func(_ *Call, a values) (any, error) {
		if i := slices.Index(a.json(1).Elements(), a.json(0)); i >= 0 {
			return i, nil
		}
		return nil, nil
	})
	define("ARRAY_APPEND ARRAY_PREPEND", "av", array, func(c *Call, a values) (any, error) {
		if a[0] == nil {
			return nil, nil
		}
		elements, at := a.json(0).Elements(), 0
		if c.Name == "ARRAY_APPEND" {
			at = len(elements)
		}
		return val.JSONArray(slices.Insert(elements, at, val.ToJSON(a[1], val.Variant))...), nil
	}).seesNulls = true
	textual("ARRAY_TO_STRING", "at", func(a values) string {
		var texts []string
		for _, e := range a.json(0).Elements() {
			if e == val.JSONNull {
				e = `""`
			}
			texts = append(texts, e.Text())
		}
		return strings.Join(texts, a.text(1))
	})
	reshapes("ARRAY_CAT", "aa", func(e []val.JSON, a values) []val.JSON { return append(e, a.json(1).Elements()...) })
	reshapes("ARRAY_COMPACT", "a", func(e []val.JSON, _ values) []val.JSON {
		return slices.DeleteFunc(e, func(j val.JSON) bool { return j == val.JSONNull })
	})
	reshapes("ARRAY_DISTINCT", "a", func(e []val.JSON, _ values) []val.JSON {
		seen := map[val.JSON]bool{}
		return slices.DeleteFunc(e, func(j val.JSON) (repeated bool) {
			repeated, seen[j] = seen[j], true
			return repeated
		})
	})
	reshapes("ARRAY_SLICE", "aii", func(e []val.JSON, a values) []val.JSON {
		bound := func(i int) int {
			if i < 0 {
				i += len(e)
			}
			return min(max(i, 0), len(e))
		}
		return e[bound(a.int(1)):max(bound(a.int(1)), bound(a.int(2)))]
	})
}

func reshapes(name, params string, f func(elements []val.JSON, a values) []val.JSON) {
	define(name, params, array, func(_ *Call, a values) (any, error) { return val.JSONArray(f(a.json(0).Elements(), a)...), nil })
}

func typeOf(j val.JSON) string {
	switch kind := j.Kind(); {
	case kind == val.Null:
		return "NULL_VALUE"
	case kind == val.Float:
		return "DOUBLE"
	case kind != val.Number:
		return string(kind)
	case strings.Contains(string(j), "."):
		return "DECIMAL"
	}
	return "INTEGER"
}

func get(c *Call, a values) (any, error) {
	if key, ok := a[1].(string); ok {
		return orNull(a.json(0).Field(key)), nil
	}
	subscript := val.ToJSON(a[1], c.Args[1].Kind)
	if subscript.Kind() == val.Text {
		return orNull(a.json(0).Field(subscript.Text())), nil
	}
	i, err := strconv.Atoi(string(subscript))
	if err != nil || i < 0 {
		return nil, invalid(c, "array index")
	}
	return element(a.json(0), i), nil
}

func orNull(j val.JSON, ok bool) any {
	if !ok {
		return nil
	}
	return j
}

func element(j val.JSON, i int) any {
	if elements := j.Elements(); i < len(elements) {
		return elements[i]
	}
	return nil
}

func getIgnoreCase(_ *Call, a values) (any, error) {
	found := orNull(a.json(0).Field(a.text(1)))
	for key, v := range a.json(0).Members() {
		if found == nil && strings.EqualFold(key, a.text(1)) {
			found = v
		}
	}
	return found, nil
}

// getPath follows a path such as a.b[0]."c d"['e'].
func getPath(c *Call, j val.JSON, path string) (any, error) {
	var at any = j
	for path != "" && at != nil {
		var step string
		closed, j := true, at.(val.JSON)
		switch path = strings.TrimLeft(path, ".:"); {
		case strings.HasPrefix(path, `"`):
			step, path, closed = strings.Cut(path[1:], `"`)
			at = orNull(j.Field(step))
		case strings.HasPrefix(path, "['"):
			step, path, closed = strings.Cut(path[2:], "']")
			at = orNull(j.Field(step))
		case strings.HasPrefix(path, "["):
			step, path, closed = strings.Cut(path[1:], "]")
			i, err := strconv.ParseUint(step, 10, 31)
			at, closed = element(j, int(i)), closed && err == nil
		default:
			end := strings.IndexAny(path+".", ".:[")
			at, path = orNull(j.Field(path[:end])), path[end:]
		}
		if !closed {
			return nil, invalid(c, "path")
		}
	}
	return at, nil
}

func extractPathText(c *Call, a values) (any, error) {
	j, err := val.ParseJSON(a.text(0))
	if err != nil {
		return nil, err
	}
	v, err := getPath(c, j, a.text(1))
	if err != nil {
		return nil, err
	}
	return val.Cast(v, val.Variant, c.Result, c.Zone)
}

func pairsType(args []val.Typed) (val.Type, error) {
	if len(args)%2 != 0 {
		return val.Type{}, sqlerr.ArgumentCount.Compilef("an object needs a value for each key")
	}
	return val.Object.Type(), nil
}

func objectConstruct(c *Call, a values) (any, error) {
	members := map[string]val.JSON{}
	for i := 0; i < len(a); i += 2 {
		if a[i] == nil || a[i+1] == nil && c.Name == "OBJECT_CONSTRUCT" {
			continue
		}
		if a.json(i).Kind() != val.Text {
			return nil, invalid(c, "key")
		}
		if members[a.json(i).Text()] != "" {
			return nil, errDuplicateKey
		}
		members[a.json(i).Text()] = val.ToJSON(a[i+1], val.Variant)
	}
	return val.JSONObject(members), nil
}

func objectInsert(_ *Call, a values) (any, error) {
	if a[0] == nil || a[1] == nil {
		return a[0], nil
	}
	members := maps.Collect(a.json(0).Members())
	if members[a.text(1)] != "" && !a.flag(3) {
		return nil, errDuplicateKey
	}
	if delete(members, a.text(1)); a[2] != nil {
		members[a.text(1)] = a.json(2)
	}
	return val.JSONObject(members), nil
}
