package sqlvalue

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
)

const maxJSONDepth = 1000

// JSONParser turns RFC 8259 text into JSON. Its zero value is ready, and using
// one again saves allocations.
type JSONParser struct {
	src     string
	pos     int
	out     []byte
	members []member // of every object that is open
	scratch []byte
	problem string
}

// member locates a "key":value pair in the output.
type member struct {
	key        string
	start, end int
}

// ParseJSON checks text and puts it in canonical form.
func ParseJSON(text string) (JSON, error) { return new(JSONParser).Parse(text) }

// Parse checks text and puts it in canonical form. Invalid UTF-8, half a
// surrogate pair and a repeated key are errors.
func (p *JSONParser) Parse(text string) (JSON, error) {
	p.src, p.pos, p.out, p.members, p.problem = text, 0, p.out[:0], p.members[:0], "invalid character"
	if !utf8.ValidString(text) {
		return "", sqlerr.BadJSON.Errorf("Error parsing JSON: invalid UTF-8")
	}
	if !p.value(0) || p.peek() != 0 || p.pos < len(text) {
		return "", sqlerr.BadJSON.Errorf("Error parsing JSON: %s, pos %d", p.problem, p.pos+1)
	}
	return JSON(p.out), nil
}

// peek skips white space and returns the next byte, or 0 at the end.
func (p *JSONParser) peek() byte {
	for ; p.pos < len(p.src); p.pos++ {
		if c := p.src[p.pos]; c != ' ' && c != '\t' && c != '\n' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *JSONParser) take(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.pos++
	p.out = append(p.out, c)
	return true
}

func (p *JSONParser) value(depth int) bool {
	switch c := p.peek(); {
	case depth > maxJSONDepth:
		p.problem = "too deeply nested"
		return false
	case c == '"':
		_, ok := p.text()
		return ok
	case c == '{':
		return p.object(depth)
	case c == '[':
		return p.list('[', ']', func() bool { return p.value(depth + 1) })
	case c == '-' || c >= '0' && c <= '9':
		return p.number()
	}
	for _, word := range [...]string{"true", "false", "null"} {
		if strings.HasPrefix(p.src[p.pos:], word) {
			p.pos, p.out = p.pos+len(word), append(p.out, word...)
			return true
		}
	}
	return false
}

func (p *JSONParser) list(opener, closer byte, item func() bool) bool {
	if p.take(opener); p.take(closer) {
		return true
	}
	for item() {
		if !p.take(',') {
			return p.take(closer)
		}
	}
	return false
}

func (p *JSONParser) object(depth int) bool {
	base := len(p.members)
	ok := p.list('{', '}', func() bool {
		if p.peek() != '"' {
			return false
		}
		start := len(p.out)
		key, ok := p.text()
		ok = ok && p.take(':') && p.value(depth+1)
		p.members = append(p.members, member{key, start, len(p.out)})
		return ok
	})
	ok = ok && p.sortMembers(p.members[base:])
	p.members = p.members[:base]
	return ok
}

func (p *JSONParser) sortMembers(members []member) bool {
	if len(members) < 2 {
		return true
	}
	start := members[0].start
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	p.scratch = p.scratch[:0]
	for i, m := range members {
		if i > 0 && m.key == members[i-1].key {
			p.problem = "duplicate object attribute"
			return false
		}
		p.scratch = append(append(p.scratch, p.out[m.start:m.end]...), ',')
	}
	copy(p.out[start:], p.scratch[:len(p.scratch)-1])
	return true
}

func (p *JSONParser) text() (string, bool) {
	start, escaped := p.pos, false
	for p.pos++; p.pos < len(p.src) && p.src[p.pos] >= ' '; p.pos++ {
		switch p.src[p.pos] {
		case '\\':
			escaped = true
			p.pos++
		case '"':
			p.pos++
			body := p.src[start+1 : p.pos-1]
			if !escaped {
				p.out = append(p.out, p.src[start:p.pos]...)
				return body, true
			}
			body, ok := unescape(body)
			p.out = appendQuoted(p.out, body)
			return body, ok
		}
	}
	p.pos = min(p.pos, len(p.src))
	return "", false
}

func (p *JSONParser) number() bool {
	start := p.pos
	p.skipOne("-")
	if !p.skipOne("0") && !p.digits() {
		return false
	}
	fraction := p.skipOne(".")
	if fraction && !p.digits() {
		return false
	}
	text := p.src[start:p.pos]
	if p.skipOne("eE") {
		if p.skipOne("+-"); !p.digits() {
			return false
		}
		text = p.src[start:p.pos]
	} else if fraction {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	p.out = append(p.out, text...)
	return true
}

func (p *JSONParser) skipOne(set string) bool {
	found := p.pos < len(p.src) && (p.src[p.pos] == set[0] || p.src[p.pos] == set[len(set)-1])
	if found {
		p.pos++
	}
	return found
}

func (p *JSONParser) digits() bool {
	start := p.pos
	for p.pos < len(p.src) && p.src[p.pos] >= '0' && p.src[p.pos] <= '9' {
		p.pos++
	}
	return p.pos > start
}

const escapeLetters, escapedBytes = `"\bfnrt/`, "\"\\\b\f\n\r\t/"

// unescape decodes the inside of a JSON string, in which no backslash is last.
func unescape(s string) (string, bool) {
	if !strings.Contains(s, `\`) {
		return s, true
	}
	var out strings.Builder
	for {
		plain, rest, found := strings.Cut(s, `\`)
		if out.WriteString(plain); !found {
			return out.String(), true
		}
		if i := strings.IndexByte(escapeLetters, rest[0]); i >= 0 {
			out.WriteByte(escapedBytes[i])
			s = rest[1:]
			continue
		}
		r, size := codeUnit(s[len(plain):]), 5
		if utf16.IsSurrogate(r) {
			if r, size = utf16.DecodeRune(r, codeUnit(rest[5:])), 11; r == utf8.RuneError {
				return "", false
			}
		} else if r < 0 {
			return "", false
		}
		out.WriteRune(r)
		s = rest[size:]
	}
}

// codeUnit reads \uXXXX at the start of s, or gives -1.
func codeUnit(s string) rune {
	if len(s) < 6 || s[:2] != `\u` {
		return -1
	}
	n, err := strconv.ParseUint(s[2:6], 16, 16)
	if err != nil {
		return -1
	}
	return rune(n)
}

func appendQuoted(dst []byte, s string) []byte {
	const hexDigits = "0123456789abcdef"
	dst = append(dst, '"')
	for i := range len(s) {
		if c := s[i]; c >= ' ' && c != '"' && c != '\\' {
			dst = append(dst, c)
		} else if j := strings.IndexByte(escapedBytes, c); j >= 0 {
			dst = append(dst, '\\', escapeLetters[j])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return append(dst, '"')
}
