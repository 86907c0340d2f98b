package csv

import "testing"

func TestTheFilterPassesAllThatTheValuePatternMatches(t *testing.T) {
	for _, cell := range []string{"3 Mar 2026", "03-mar-26", "March 3, 2026", "Sep. 12 2026", "9:05:06", "3/4/26", "a@b.org", "https://example.com"} {
		if !matchesValuePattern([]byte(cell)) {
			t.Errorf("%q is not taken for a value", cell)
		}
	}
}
