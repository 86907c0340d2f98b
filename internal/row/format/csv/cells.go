package csv

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/row/format"
)

// This file tells what a cell looks like, for finding a table's header and its totals. No stored value depends on it.

// valuePattern matches cells other than numbers that are data and hardly a column's name: dates, times, mail
// addresses and URLs.
var valuePattern = regexp.MustCompile(`(?i)^(\d{1,2}[ -]` + month + `[ -]\d{2,4}\b|` + month + ` \d{1,2},? \d{4}\b|\d{1,2}:\d\d:\d\d\b|` +
	`\d{1,2}/\d{1,2}/\d\d\b|[^\s@]+@[^\s@]+\.[a-z]+$|[a-z]+://)`)

const month = `(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?`

// isValue reports whether a cell is data by its form alone.
func isValue(cell []byte) bool {
	const longest = 256
	return format.IsNumeral(withoutCurrency(cell)) || format.StartsWithDate(cell) || matchesValuePattern(cell[:min(len(cell), longest)])
}

// matchesValuePattern spares most cells the pattern, which is slow. All that it matches has an @ or a ://, or begins
// with a digit, or has a digit after its first space.
func matchesValuePattern(cell []byte) bool {
	_, afterSpace, _ := bytes.Cut(cell, []byte(" "))
	mayMatch := bytes.IndexByte(cell, '@') >= 0 || bytes.Contains(cell, []byte("://")) ||
		format.DigitsEnd(cell, 0) > 0 || format.DigitsEnd(afterSpace, 0) > 0
	return mayMatch && valuePattern.Match(cell)
}

func withoutCurrency(cell []byte) []byte {
	isOther := func(c byte) bool { return c > '$' && c < utf8.RuneSelf }
	if len(cell) == 0 || isOther(cell[0]) && isOther(cell[len(cell)-1]) {
		return cell
	}
	return bytes.Trim(cell, "$€£¥ \u00a0")
}

func isYear(cell []byte) bool {
	return len(cell) == 4 && format.DigitsEnd(cell, 0) == 4 && (format.HasPrefix(cell, "19") || format.HasPrefix(cell, "20"))
}

var gapWords = []string{"-", "?", "na", "n/a", "nan", "null", "none", "inf", "tbd", `\n`}

// isGap reports whether a cell is empty, or a word that programs write where they have no value.
func isGap(cell []byte) bool {
	return len(cell) == 0 || cell[0] == '#' || slices.ContainsFunc(gapWords, func(word string) bool {
		return len(cell) == len(word) && bytes.EqualFold(cell, []byte(word))
	})
}

var totalWords = strings.Fields("total totals totale totaal totalt totaux subtotal sum summe suma summa soma somme gesamt gesamtsumme " +
	"gesamtergebnis insgesamt zwischensumme razem celkem toplam összesen yhteensä итого всего 合計 合计 总计 小計 小计 합계")

// namesTotal reports whether a label has a word for a total in it, and whether it says nothing else, as "Grand Total" does.
func namesTotal(label []byte) (names, only bool) {
	only = true
	for word := range strings.FieldsFuncSeq(strings.ToLower(string(label)), func(r rune) bool { return strings.ContainsRune(" :-_()*", r) }) {
		isTotal := slices.Contains(totalWords, word)
		names = names || isTotal
		only = only && (isTotal || word == "grand" || word == "sub")
	}
	return names, names && only
}
