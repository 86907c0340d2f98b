package sqlfunc

import (
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
)

const maxCachedPatterns = 256

func init() {
	define("REGEXP_LIKE RLIKE", "tt|t", boolean, func(c *Call, a values) (any, error) {
		re, err := compile(c, a.text(1), a.textOr(2, ""), true)
		return err == nil && re.MatchString(a.text(0)), err
	})
	define("REGEXP_COUNT", "tt|it", integer, func(c *Call, a values) (any, error) {
		s, err := search(c, a, 2, 3)
		return len(s.matches), err
	})
	define("REGEXP_SUBSTR", "tt|iiti", text, func(c *Call, a values) (any, error) {
		s, err := search(c, a, 2, 4)
		if start, end := s.span(a.intOr(3, 1), s.group(a, 5)); start >= 0 {
			return s.rest[start:end], nil
		}
		return nil, err
	})
	define("REGEXP_SUBSTR_ALL REGEXP_EXTRACT_ALL", "tt|iiti", array, func(c *Call, a values) (any, error) {
		s, err := search(c, a, 2, 4)
		var found []string
		for n := max(a.intOr(3, 1), 1); n <= len(s.matches); n++ {
			start, end := s.span(n, s.group(a, 5))
			found = append(found, s.rest[max(start, 0):max(end, 0)])
		}
		return stringArray(found), err
	})
	define("REGEXP_INSTR", "tt|iiiti", integer, func(c *Call, a values) (any, error) {
		s, err := search(c, a, 2, 5)
		at, end := s.span(a.intOr(3, 1), s.group(a, 6))
		if at < 0 {
			return 0, err
		}
		if a.intOr(4, 0) == 1 {
			at = end
		}
		return utf8.RuneCountInString(s.skipped+s.rest[:at]) + 1, nil
	})
	define("REGEXP_REPLACE", "tt|tiit", text, regexpReplace)
}

var patterns struct {
	sync.Mutex
	compiled map[string]*regexp.Regexp
}

// compile reads Snowflake's parameter letters. As in POSIX, the longest match wins.
func compile(c *Call, pattern, parameters string, whole bool) (*regexp.Regexp, error) {
	if strings.Trim(parameters, "cimes") != "" {
		return nil, invalid(c, "regular expression parameter")
	}
	flags := ""
	if strings.LastIndexByte(parameters, 'i') > strings.LastIndexByte(parameters, 'c') {
		flags = "i"
	}
	for _, letter := range []string{"m", "s"} {
		if strings.Contains(parameters, letter) {
			flags += letter
		}
	}
	if pattern = "(?" + flags + ":" + pattern + ")"; whole {
		pattern = `\A` + pattern + `\z`
	}

	patterns.Lock()
	defer patterns.Unlock()
	if re := patterns.compiled[pattern]; re != nil {
		return re, nil
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, sqlerr.BadRegexp.Errorf("Invalid regular expression in %s", c.Name)
	}
	re.Longest()
	if patterns.compiled == nil || len(patterns.compiled) >= maxCachedPatterns {
		patterns.compiled = map[string]*regexp.Regexp{}
	}
	patterns.compiled[pattern] = re
	return re, nil
}

// found holds the matches in rest, the subject from its starting position on.
type found struct {
	skipped, rest string
	matches       [][]int
	extract       bool
}

// search takes the indexes of the position and parameters arguments. After an error it has no matches.
func search(c *Call, a values, position, parameters int) (found, error) {
	re, err := compile(c, a.text(1), a.textOr(parameters, ""), false)
	if err != nil {
		return found{}, err
	}
	subject, start := []rune(a.text(0)), a.intOr(position, 1)
	if start < 1 {
		return found{}, invalid(c, "position")
	}
	if start > len(subject)+1 {
		return found{skipped: a.text(0)}, nil
	}
	rest := string(subject[start-1:])
	return found{string(subject[:start-1]), rest, re.FindAllStringSubmatchIndex(rest, -1), strings.Contains(a.textOr(parameters, ""), "e")}, nil
}

func (f found) group(a values, i int) int {
	if f.extract && len(f.matches) > 0 && len(f.matches[0]) > 2 {
		return a.intOr(i, 1)
	}
	return a.intOr(i, 0)
}

// span locates a group of the nth match, or gives -1.
func (f found) span(n, group int) (start, end int) {
	if n < 1 || n > len(f.matches) || group < 0 || 2*group >= len(f.matches[n-1]) {
		return -1, -1
	}
	return f.matches[n-1][2*group], f.matches[n-1][2*group+1]
}

func regexpReplace(c *Call, a values) (any, error) {
	s, err := search(c, a, 3, 5)
	out, done, only := []byte(s.skipped), 0, a.intOr(4, 0)
	for i, m := range s.matches {
		if only == 0 || only == i+1 {
			out, done = s.expand(append(out, s.rest[done:m[0]]...), a.textOr(2, ""), i+1), m[1]
		}
	}
	return string(out) + s.rest[done:], err
}

// expand appends a replacement, in which \1 stands for a group of the nth match.
func (f found) expand(out []byte, replacement string, n int) []byte {
	for i := 0; i < len(replacement); i++ {
		c := replacement[i]
		if c == '\\' && i+1 < len(replacement) {
			i++
			if c = replacement[i]; c >= '0' && c <= '9' {
				start, end := f.span(n, int(c-'0'))
				out = append(out, f.rest[max(start, 0):max(end, 0)]...)
				continue
			}
		}
		out = append(out, c)
	}
	return out
}
