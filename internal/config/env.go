package config

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

var (
	// anyReference also matches what merely looks like a reference, so that a
	// misspelt one is refused rather than taken as text.
	anyReference  = regexp.MustCompile(`\$?\$\{ *[A-Za-z_][^}\r\n]*\}`)
	goodReference = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)(:-(.*))?\}$`)
)

// references are the ${NAME}s of one file. They are swapped for inert words
// while the YAML is parsed and for their values afterwards. That lets them
// stand unquoted inside {braces}, and keeps their values away from the parser.
type references struct {
	words   *regexp.Regexp
	written []string
}

func hideReferences(text string) (string, *references) {
	marker := "EnvRef"
	for strings.Contains(text, marker) {
		marker += "X"
	}
	r := &references{words: regexp.MustCompile(marker + `(\d+)_`)}
	return anyReference.ReplaceAllStringFunc(text, func(reference string) string {
		r.written = append(r.written, reference)
		return fmt.Sprintf("%s%d_", marker, len(r.written)-1)
	}), r
}

func (r *references) replace(text string, with func(reference string) string) string {
	return r.words.ReplaceAllStringFunc(text, func(word string) string {
		i, err := strconv.Atoi(r.words.FindStringSubmatch(word)[1])
		if err != nil || i >= len(r.written) {
			return word
		}
		return with(r.written[i])
	})
}

// restore returns text as it was written.
func (r *references) restore(text string) string {
	return r.replace(text, func(reference string) string { return reference })
}

// expand gives each reference its value, which is not itself expanded.
func (r *references) expand(text string) (_ string, err error) {
	text = r.replace(text, func(reference string) string {
		if strings.HasPrefix(reference, "$$") {
			return reference[1:]
		}
		m := goodReference.FindStringSubmatch(reference)
		if m == nil {
			err = fmt.Errorf("uses %s: write ${NAME} or ${NAME:-default}, or $%[1]s for that very text", reference)
			return ""
		}
		value, set := os.LookupEnv(m[1])
		if m[2] != "" && value == "" {
			return m[3]
		}
		if !set {
			err = fmt.Errorf("uses the environment variable %s, which is not set: set it, or write ${%[1]s:-default}", m[1])
		}
		return value
	})
	return text, err
}
