package snowsql

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

type example struct{ sql, canonical string }

func examples(t testing.TB) []example {
	data, err := os.ReadFile("testdata/canonical.txt")
	if err != nil {
		t.Fatal(err)
	}
	var all []example
	for _, block := range strings.Split(strings.TrimSpace(string(data)), "\n\n")[1:] {
		sql, canonical, ok := strings.Cut(block, "\n=> ")
		if !ok {
			canonical = sql
		}
		all = append(all, example{sql, canonical})
	}
	return all
}

func mustParse(t *testing.T, sql string) Statement {
	t.Helper()
	s, err := Parse(sql)
	if err != nil {
		t.Fatalf("%s\n%v", sql, err)
	}
	return s
}

func TestStatementsHaveOneCanonicalText(t *testing.T) {
	for _, e := range examples(t) {
		if got := Format(mustParse(t, e.sql)); got != e.canonical {
			t.Errorf("%s\n got %s\nwant %s", e.sql, got, e.canonical)
		}
	}
}

func FuzzCanonicalTextParsesBackToItself(f *testing.F) {
	for _, e := range examples(f) {
		f.Add(e.sql)
	}
	f.Fuzz(checkRoundTrip)
}

func checkRoundTrip(t *testing.T, sql string) {
	s, err := Parse(sql)
	if err != nil {
		if e, ok := errors.AsType[*Error](err); !ok || e.Line < 1 || e.Column < 1 || e.Offset > len(sql) {
			t.Fatalf("error without a position: %v", err)
		}
		return
	}
	text := Format(s)
	if again := Format(mustParse(t, text)); again != text {
		t.Fatalf("%s\nreads back as\n%s", text, again)
	}
	Walk(s, func(n Node) bool {
		if n.Position().Line < 1 {
			t.Fatalf("%T has no position", n)
		}
		return true
	})
}

func TestOperatorsGroupByPrecedence(t *testing.T) {
	for sql, want := range map[string][]string{
		"a OR b AND NOT c = d": {"A OR B AND NOT C = D", "B AND NOT C = D", "C = D"},
		"a - b - c * -d::INT":  {"A - B - C * -D::INT", "A - B", "C * -D::INT"},
		"a || b = c IS NULL":   {"A || B = C", "A || B"},
	} {
		x, err := ParseExpr(sql)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		Walk(x, func(n Node) bool {
			if _, ok := n.(*Binary); ok {
				got = append(got, Format(n))
			}
			return true
		})
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}

func TestMistakesAreRefusedWithTheirPlace(t *testing.T) {
	for sql, want := range map[string]string{
		"":                                   "line 1, column 1: expected a statement",
		"SELECT 'é',\n  FROM":                "line 2, column 7: expected a name",
		"SELECT 'é' 'secret'":                "line 1, column 12: expected the end of the statement, found a string",
		"SELECT 'a":                          "line 1, column 8: this string is never closed",
		"SELECT 1 /* x":                      "line 1, column 10: this comment is never closed",
		"SELECT 1x":                          "line 1, column 8: a number runs into a name",
		"SELECT 1; SELECT 2":                 "line 1, column 11: only one statement",
		"SELECT * FROM t PIVOT (x)":          "line 1, column 17: expected the end",
		"CREATE TABLE t (order INT)":         "line 1, column 17: expected a name, found the reserved word ORDER",
		"CREATE TABLE t (a)":                 "line 1, column 17: column A needs a data type",
		"CREATE VIEW v a = 1 a = 2 AS x":     "line 1, column 21: A is given twice",
		"CREATE OR ALTER ROLE IF NOT EXISTS": "line 1, column 22: OR ALTER and IF NOT EXISTS",
	} {
		if _, err := Parse(sql); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", sql, err, want)
		}
	}
}

func TestFilterClauseIsToldApartFromUnknownSyntax(t *testing.T) {
	_, err := Parse("SELECT COUNT(*) FILTER (WHERE a) FROM t")
	if !errors.Is(err, ErrFilterClause) || !strings.Contains(err.Error(), "column 17") || !strings.Contains(err.Error(), "COUNT_IF") {
		t.Errorf("got %v", err)
	}
	if _, err := Parse("SELECT FROM"); errors.Is(err, ErrFilterClause) {
		t.Errorf("%v passes for a FILTER clause", err)
	}
}

func TestDeepTextIsRefused(t *testing.T) {
	for _, unit := range []string{"(", "NOT ", "- ", "[", "f(", "(SELECT ", "1 + ", "1 UNION SELECT "} {
		_, err := Parse("SELECT " + strings.Repeat(unit, 2*maxDepth) + "1")
		if err == nil || !strings.Contains(err.Error(), tooDeep) {
			t.Errorf("%q: got %v", unit, err)
		}
	}
}

func TestHeaderIsReadWhenTheQueryIsNot(t *testing.T) {
	const query = "SELECT a -> b ^ ';' /* ; */ FROM t PIVOT (x)"
	pieces := Split("-- first\nUSE d;;\nCREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM AS\n  " + query + "; -- end")
	if len(pieces) != 2 {
		t.Fatalf("got %d pieces", len(pieces))
	}
	if _, err := pieces[1].Parse(); err == nil || !strings.HasPrefix(err.Error(), "line 4, column 13") {
		t.Errorf("got %v", err)
	}
	c, err := pieces[1].ParseHeader()
	if err != nil {
		t.Fatal(err)
	}
	if c.Text != query || c.TextPos.Line != 4 || c.Source != pieces[1].Text || c.Properties.Text("TARGET_LAG") != "DOWNSTREAM" {
		t.Errorf("got %+v", c)
	}
}

func TestBindsAreNumberedWithinEachStatement(t *testing.T) {
	script, err := ParseScript("SELECT ?, ?; SELECT ?")
	if err != nil || len(script) != 2 || Format(script[1]) != "SELECT :1" {
		t.Errorf("got %v, %v", script, err)
	}
}

func TestNormalizeKeepsOnlyWhatMatters(t *testing.T) {
	if a, b := Normalize("select t.v:a[0].b -- c\n from t;"), Normalize("SELECT T.V:a[0].b FROM T"); a != b {
		t.Errorf("%s differs from %s", a, b)
	}
	for _, other := range []string{"v:A.b[0].c", "v:a.B[0].c", "v:a.b[0].C"} {
		if Normalize(other) == Normalize("v:a.b[0].c") {
			t.Errorf("%s lost its case", other)
		}
	}
}

func FuzzQuotedTextReadsBackExactly(f *testing.F) {
	f.Add("a'b\\\"\x00\n1é")
	f.Fuzz(func(t *testing.T, s string) {
		if x, err := ParseExpr(QuoteString(s)); err != nil || x.(*Literal).Value != s {
			t.Fatalf("string: got %v, %v", x, err)
		}
		if s == "" || len(s) > maxNameChars {
			return
		}
		if n, err := ParseName(FormatIdent(s)); err != nil || !slices.Equal(n.Parts, []string{s}) {
			t.Fatalf("name: got %v, %v", n, err)
		}
	})
}

// Swapping whole tokens reaches combinations of clauses that changing bytes seldom does.
func TestShuffledStatementsParseBackToThemselves(t *testing.T) {
	const seed = 1
	random := rand.New(rand.NewPCG(seed, seed))
	var statements [][]string
	for _, e := range examples(t) {
		var words []string
		for _, token := range lex(e.sql, origin) {
			words = append(words, token.raw)
		}
		statements = append(statements, words)
	}
	someRun := func() (words []string, from, to int) {
		words = statements[random.IntN(len(statements))]
		from = random.IntN(len(words))
		return words, from, min(from+random.IntN(5), len(words))
	}
	for range 30000 {
		words, from, to := someRun()
		other, start, end := someRun()
		checkRoundTrip(t, strings.Join(slices.Concat(words[:from], other[start:end], words[to:]), " "))
	}
}
