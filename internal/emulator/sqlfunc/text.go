package sqlfunc

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

func init() {
	native("CONTAINS", "tt", boolean, "contains($1, $2)")
	native("STARTSWITH", "tt", boolean, "starts_with($1, $2)")
	native("ENDSWITH", "tt", boolean, "ends_with($1, $2)")
	native("EDITDISTANCE", "tt", integer, "levenshtein($1, $2)")
	native("UNICODE", "t", integer, "CASE WHEN $1 = '' THEN 0 ELSE unicode($1) END")
	native("ASCII", "t", integer, "CASE WHEN $1 = '' THEN 0 ELSE ('0x' || hex(encode($1))[1:2])::INTEGER END")
	textual("UPPER", "t", func(a values) string { return cases.Upper(language.Und).String(a.text(0)) })
	textual("LOWER", "t", func(a values) string { return cases.Lower(language.Und).String(a.text(0)) })
	textual("TRIM", "t|t", func(a values) string { return strings.Trim(a.text(0), a.textOr(1, " ")) })
	textual("LTRIM", "t|t", func(a values) string { return strings.TrimLeft(a.text(0), a.textOr(1, " ")) })
	textual("RTRIM", "t|t", func(a values) string { return strings.TrimRight(a.text(0), a.textOr(1, " ")) })
	textual("INITCAP", "t|t", initcap)
	textual("TRANSLATE", "ttt", translate)
	textual("SPLIT_PART", "tti", splitPart)
	textual("INSERT", "tiit", func(a values) string {
		s := []rune(a.text(0))
		return string(substring(s, 1, a.int(1)-1)) + a.text(3) + string(substring(s, a.int(1)+a.int(2), len(s)))
	})
	textual("REPLACE", "tt|t", func(a values) string {
		if a.text(1) == "" {
			return a.text(0)
		}
		return strings.ReplaceAll(a.text(0), a.text(1), a.textOr(2, ""))
	})
	textual("CONCAT_WS", "tt+", func(a values) string {
		parts := make([]string, len(a)-1)
		for i := range parts {
			parts[i] = a.text(i + 1)
		}
		return strings.Join(parts, a.text(0))
	})
	define("CONCAT $||", "s+", concatType, concat)
	define("LENGTH LEN CHAR_LENGTH CHARACTER_LENGTH", "s", integer, func(_ *Call, a values) (any, error) { return length(a[0]), nil })
	define("OCTET_LENGTH", "s", integer, func(_ *Call, a values) (any, error) { return len(a.bytes(0)), nil })
	define("SUBSTR SUBSTRING", "si|i", likeFirst, func(_ *Call, a values) (any, error) {
		return slice(a[0], a.int(1), a.intOr(2, val.MaxTextLength)), nil
	})
	define("LEFT", "si", likeFirst, func(_ *Call, a values) (any, error) { return slice(a[0], 1, a.int(1)), nil })
	define("RIGHT", "si", likeFirst, func(_ *Call, a values) (any, error) {
		return slice(a[0], max(length(a[0])-a.int(1)+1, 1), a.int(1)), nil
	})
	define("REVERSE", "s", likeFirst, reverse)
	define("LPAD RPAD", "ti|t", text, pad)
	define("REPEAT", "ti", text, func(_ *Call, a values) (any, error) { return repeat(a.text(0), a.int(1)) })
	define("SPACE", "i", text, func(_ *Call, a values) (any, error) { return repeat(" ", a.int(0)) })
	define("POSITION CHARINDEX", "tt|i", integer, position)
	define("CHR CHAR", "i", text, func(c *Call, a values) (any, error) {
		if n := a.int(0); n >= 0 && n <= unicode.MaxRune && utf8.ValidRune(rune(n)) {
			return string(rune(n)), nil
		}
		return nil, invalid(c, "character code")
	})
	define("SPLIT", "tt", array, func(_ *Call, a values) (any, error) { return stringArray(split(a.text(0), a.text(1))), nil })
	define("STRTOK_TO_ARRAY", "t|t", array, func(_ *Call, a values) (any, error) { return stringArray(tokens(a)), nil })
	define("STRTOK", "t|ti", text, func(_ *Call, a values) (any, error) {
		if all, n := tokens(a), a.intOr(2, 1); n >= 1 && n <= len(all) {
			return all[n-1], nil
		}
		return nil, nil
	})
}

func textual(names, params string, f func(values) string) {
	define(names, params, text, func(_ *Call, a values) (any, error) { return f(a), nil })
}

func concatType(args []val.Typed) (val.Type, error) {
	if slices.ContainsFunc(args, func(a val.Typed) bool { return a.Type.Kind == val.Binary }) {
		return val.Binary.Type(), nil
	}
	return val.Text.Type(), nil
}

func concat(c *Call, a values) (any, error) {
	var out []byte
	for i := range a {
		out = append(out, a.bytes(i)...)
	}
	if c.Result.Kind == val.Binary {
		return out, nil
	}
	return string(out), nil
}

func length(v any) int {
	if s, ok := v.(string); ok {
		return utf8.RuneCountInString(s)
	}
	return len(v.([]byte))
}

func slice(v any, start, n int) any {
	if s, ok := v.(string); ok {
		return string(substring([]rune(s), start, n))
	}
	return substring(v.([]byte), start, n)
}

// substring counts from 1, or back from the end; 0 means 1.
func substring[T any](s []T, start, n int) []T {
	from := max(start-1, 0)
	if start < 0 {
		from = len(s) + start
	}
	if from < 0 || from > len(s) || n <= 0 {
		return []T{}
	}
	return s[from:min(from+n, len(s))]
}

func reverse(_ *Call, a values) (any, error) {
	if s, ok := a[0].(string); ok {
		runes := []rune(s)
		slices.Reverse(runes)
		return string(runes), nil
	}
	b := bytes.Clone(a.bytes(0))
	slices.Reverse(b)
	return b, nil
}

func repeat(s string, n int) (any, error) {
	if s != "" && n > val.DefaultTextLength/len(s) {
		return nil, errTooLong
	}
	return strings.Repeat(s, max(n, 0)), nil
}

func pad(c *Call, a values) (any, error) {
	s, n, filler := []rune(a.text(0)), a.int(1), []rune(a.textOr(2, " "))
	switch {
	case n <= len(s) || len(filler) == 0:
		return string(substring(s, 1, n)), nil
	case n > val.DefaultTextLength:
		return nil, errTooLong
	}
	padding := string(slices.Repeat(filler, n/len(filler)+1)[:n-len(s)])
	if c.Name == "LPAD" {
		return padding + a.text(0), nil
	}
	return a.text(0) + padding, nil
}

func position(_ *Call, a values) (any, error) {
	s, start := []rune(a.text(1)), max(a.intOr(2, 1), 1)
	if start > len(s)+1 {
		return 0, nil
	}
	before, _, found := strings.Cut(string(s[start-1:]), a.text(0))
	if !found {
		return 0, nil
	}
	return start + utf8.RuneCountInString(before), nil
}

func split(s, separator string) []string {
	if separator == "" {
		return []string{s}
	}
	return strings.Split(s, separator)
}

func splitPart(a values) string {
	return strings.Join(substring(split(a.text(0), a.text(1)), a.int(2), 1), "")
}

func tokens(a values) []string {
	return strings.FieldsFunc(a.text(0), func(r rune) bool { return strings.ContainsRune(a.textOr(1, " "), r) })
}

func stringArray(parts []string) val.JSON {
	elements := make([]val.JSON, len(parts))
	for i, p := range parts {
		elements[i] = val.JSONString(p)
	}
	return val.JSONArray(elements...)
}

func translate(a values) string {
	from, to := []rune(a.text(1)), []rune(a.text(2))
	return strings.Map(func(r rune) rune {
		switch i := slices.Index(from, r); {
		case i < 0:
			return r
		case i < len(to):
			return to[i]
		}
		return -1
	}, a.text(0))
}

func initcap(a values) string {
	delimiters, first := a.textOr(1, " \t\n\r\f\v!?@\"^#$&~_,.:;+-*%/|\\[](){}<>"), true
	return strings.Map(func(r rune) rune {
		out := unicode.ToLower(r)
		if first {
			out = unicode.ToUpper(r)
		}
		first = strings.ContainsRune(delimiters, r)
		return out
	}, a.text(0))
}
