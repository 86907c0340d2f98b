package snowsql

import (
	"fmt"
	"strings"
)

// QuoteIdent returns a stored name in double quotes, so that it is read back
// exactly.
func QuoteIdent(name string) string {
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// QuoteString returns s as a string literal on one line.
func QuoteString(s string) string {
	var b strings.Builder
	b.WriteByte('\'')
	for i := range len(s) {
		switch c := s[i]; {
		case c == '\'' || c == '\\':
			b.WriteByte(c)
			b.WriteByte(c)
		case c == '\n':
			b.WriteString(`\n`)
		case c < ' ':
			fmt.Fprintf(&b, `\x%02x`, c)
		default:
			b.WriteByte(c)
		}
	}
	b.WriteByte('\'')
	return b.String()
}

// FormatIdent returns a stored name bare where that is safe, else quoted.
func FormatIdent(name string) string {
	if isWord(name) && name == strings.ToUpper(name) && !reserved[name] && !notAlias[name] && !special[name] {
		return name
	}
	return QuoteIdent(name)
}

func isWord(s string) bool {
	for i := range len(s) {
		if !isLetter(s[i]) && (i == 0 || !isWordByte(s[i])) {
			return false
		}
	}
	return s != ""
}

func isLetter(c byte) bool   { return c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isWordByte(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' }

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for w := range strings.FieldsSeq(words) {
		set[w] = true
	}
	return set
}

var (
	// reserved words are never names unless quoted.
	reserved = wordSet(`ALL ALTER AND ANY AS BETWEEN BY CHECK COLUMN CONNECT CREATE CURRENT DELETE
		DISTINCT DROP ELSE EXISTS FOLLOWING FOR FROM GRANT GROUP HAVING ILIKE IN INCREMENT INSERT INTERSECT
		INTO IS LIKE MINUS NOT NULL OF ON OR ORDER QUALIFY REGEXP REVOKE RLIKE ROW ROWS SAMPLE SELECT SET SOME
		START TABLE TABLESAMPLE THEN TO TRIGGER UNION UNIQUE UPDATE VALUES WHENEVER WHERE WINDOW WITH`)

	// notColumn words cannot name a column unless quoted.
	notColumn = wordSet(`CASE CAST CONSTRAINT CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER
		FALSE LOCALTIME LOCALTIMESTAMP TRUE TRY_CAST WHEN`)

	// notAlias words continue a statement where an alias without AS could stand.
	notAlias = wordSet(`CROSS FULL INNER JOIN LATERAL LEFT NATURAL RIGHT USING ASOF EXCEPT LIMIT OFFSET
		FETCH WHEN PIVOT UNPIVOT MATCH_RECOGNIZE`)

	// special words may be names, but mean something else where one can begin.
	special = wordSet(`CASE CAST CONSTRAINT CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER
		FALSE LOCALTIME LOCALTIMESTAMP TRUE TRY_CAST DEFAULT IDENTIFIER INTERVAL TOP IF RECURSIVE
		ROLLUP CUBE PRIMARY FOREIGN UNBOUNDED`)
)
