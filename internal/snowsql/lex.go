package snowsql

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxNameChars = 255

type tokenKind uint8

const (
	tokEnd        tokenKind = iota
	tokWord                 // value is upper-cased
	tokQuoted               // a name in double quotes
	tokString               // value has escapes resolved
	tokBinary               // X'..'
	tokNumber               //
	tokPositional           // $1; value is the digits
	tokStage                // @name/path
	tokFile                 // file:///path, unquoted
	tokSymbol               //
	tokBad                  // value says what is wrong
)

type token struct {
	Pos
	kind  tokenKind
	raw   string
	value string
	match int // for an opening parenthesis, the index of its partner, or 0
}

// lex never fails: a fault becomes a token, which is reported only if the
// parser gets that far. The last token is tokEnd.
func lex(src string, at Pos) []token {
	var tokens []token
	var open []int
	for {
		n := blankLen(src)
		at, src = advance(at, src[:n]), src[n:]
		if src == "" {
			return append(tokens, token{Pos: at})
		}
		t := token{Pos: at}
		t.kind, n, t.value = scan(src)
		t.raw = src[:n]
		if t.raw == "(" {
			open = append(open, len(tokens))
		} else if t.raw == ")" && len(open) > 0 {
			tokens[open[len(open)-1]].match = len(tokens)
			open = open[:len(open)-1]
		}
		tokens = append(tokens, t)
		at, src = advance(at, t.raw), src[n:]
	}
}

func advance(p Pos, text string) Pos {
	p.Offset += len(text)
	for _, r := range text {
		p.Column++
		if r == '\n' {
			p.Line, p.Column = p.Line+1, 1
		}
	}
	return p
}

// blankLen measures the spaces and comments at the start of s.
func blankLen(s string) int {
	rest := s
	for {
		rest = strings.TrimLeft(rest, " \t\r\n\f\ufeff")
		switch {
		case strings.HasPrefix(rest, "--"), strings.HasPrefix(rest, "//"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*") && strings.Contains(rest[2:], "*/"):
			_, rest, _ = strings.Cut(rest[2:], "*/")
		default:
			return len(s) - len(rest)
		}
	}
}

func span(s string, from int, in func(byte) bool) int {
	for from < len(s) && in(s[from]) {
		from++
	}
	return from
}

// scan reads the token at the start of s and returns its length.
func scan(s string) (tokenKind, int, string) {
	c, next := s[0], byte(0)
	if len(s) > 1 {
		next = s[1]
	}
	switch {
	case c|0x20 == 'x' && next == '\'':
		return scanBinary(s)
	case len(s) > 7 && strings.EqualFold(s[:7], "file://"):
		n := span(s, 7, func(c byte) bool { return c > ' ' && c != ';' })
		return tokFile, n, s[:n]
	case isLetter(c):
		n := span(s, 0, isWordByte)
		return checkedName(tokWord, n, strings.ToUpper(s[:n]))
	case isDigit(c), c == '.' && isDigit(next):
		return scanNumber(s)
	case c == '\'':
		return scanString(s)
	case c == '"':
		return scanQuoted(s)
	case c == '$' && next == '$':
		if text, _, ok := strings.Cut(s[2:], "$$"); ok {
			return tokString, len(text) + 4, text
		}
		return tokBad, len(s), "this $$ string is never closed"
	case c == '$' && isDigit(next):
		n := span(s, 1, isDigit)
		return tokPositional, n, s[1:n]
	case c == '@':
		n := indexOutsideQuotes(s, " \t\r\n,;()")
		return tokStage, n, s[:n]
	case c == '/' && next == '*':
		return tokBad, len(s), "this comment is never closed"
	}
	return scanSymbol(s)
}

func scanSymbol(s string) (tokenKind, int, string) {
	for _, sym := range [...]string{"::", "=>", "<=", ">=", "<>", "||"} {
		if strings.HasPrefix(s, sym) {
			return tokSymbol, 2, sym
		}
	}
	if strings.HasPrefix(s, "!=") {
		return tokSymbol, 2, "<>"
	}
	if strings.IndexByte("()[]{},;.:?+-*/%=<>", s[0]) >= 0 {
		return tokSymbol, 1, s[:1]
	}
	r, n := utf8.DecodeRuneInString(s)
	return tokBad, n, fmt.Sprintf("unexpected character %q", r)
}

// indexOutsideQuotes finds the first of chars that is not in double quotes,
// or else the end.
func indexOutsideQuotes(s, chars string) int {
	quoted := false
	for i := range len(s) {
		if s[i] == '"' {
			quoted = !quoted
		} else if !quoted && strings.IndexByte(chars, s[i]) >= 0 {
			return i
		}
	}
	return len(s)
}

func checkedName(kind tokenKind, n int, name string) (tokenKind, int, string) {
	if name == "" || utf8.RuneCountInString(name) > maxNameChars {
		return tokBad, n, fmt.Sprintf("a name must have 1 to %d characters", maxNameChars)
	}
	return kind, n, name
}

func scanNumber(s string) (tokenKind, int, string) {
	n := span(s, 0, isDigit)
	if n < len(s) && s[n] == '.' {
		n = span(s, n+1, isDigit)
	}
	if n < len(s) && s[n]|0x20 == 'e' {
		digits := n + 1
		if digits < len(s) && (s[digits] == '+' || s[digits] == '-') {
			digits++
		}
		if end := span(s, digits, isDigit); end > digits {
			n = end
		}
	}
	if end := span(s, n, isWordByte); end > n {
		return tokBad, end, "a number runs into a name; add a space, or put the name in double quotes"
	}
	return tokNumber, n, s[:n]
}

func scanQuoted(s string) (tokenKind, int, string) {
	for i := 1; i < len(s); i++ {
		if s[i] != '"' {
			continue
		}
		if i++; i == len(s) || s[i] != '"' {
			return checkedName(tokQuoted, i, strings.ReplaceAll(s[1:i-1], `""`, `"`))
		}
	}
	return tokBad, len(s), "this quoted name is never closed"
}

func scanBinary(s string) (tokenKind, int, string) {
	kind, n, text := scanString(s[1:])
	if kind == tokBad {
		return kind, n + 1, text
	}
	if _, err := hex.DecodeString(text); err != nil {
		return tokBad, n + 1, "a binary literal needs an even number of hex digits"
	}
	return tokBinary, n + 1, strings.ToUpper(text)
}

func scanString(s string) (tokenKind, int, string) {
	var b strings.Builder
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] == '\\' && i+1 < len(s):
			i += unescape(&b, s[i+1:])
		case s[i] != '\'':
			b.WriteByte(s[i])
		case i+1 < len(s) && s[i+1] == '\'':
			b.WriteByte('\'')
			i++
		default:
			return tokString, i + 1, b.String()
		}
	}
	return tokBad, len(s), "this string is never closed"
}

// unescape writes what the text after a backslash stands for, and returns how
// much of it was used. Before anything unknown the backslash vanishes.
func unescape(b *strings.Builder, s string) int {
	code := func(from, to, base int) bool {
		if len(s) < to {
			return false
		}
		r, err := strconv.ParseUint(s[from:to], base, 16)
		if err == nil {
			b.WriteRune(rune(r))
		}
		return err == nil
	}
	if s[0] == 'u' && code(1, 5, 16) {
		return 5
	}
	if s[0] == 'x' && code(1, 3, 16) || code(0, 3, 8) {
		return 3
	}
	if i := strings.IndexByte("bfnrt0", s[0]); i >= 0 {
		b.WriteByte("\b\f\n\r\t\x00"[i])
	} else {
		b.WriteByte(s[0])
	}
	return 1
}
