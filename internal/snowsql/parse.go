package snowsql

import (
	"errors"
	"fmt"
	"strings"
)

// ErrFilterClause matches, by errors.Is, the refusal of FILTER (WHERE ...).
// Other refusals may be of valid SQL that this package does not know; this one
// is of SQL that Snowflake lacks too.
var ErrFilterClause = errors.New("there is no FILTER (WHERE ...) in Snowflake; use COUNT_IF(condition) or SUM(IFF(condition, x, NULL))")

// Error is a mistake at a place in SQL text.
type Error struct {
	Pos
	Message string
	cause   error
}

// Errorf returns an *Error at a node, for those who find mistakes in a tree.
func Errorf(at Node, format string, args ...any) error {
	return &Error{Pos: at.Position(), Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Message)
}

func (e *Error) Unwrap() error { return e.cause }

var origin = Pos{Line: 1, Column: 1}

// Parse reads one statement, which may end in a semicolon.
func Parse(sql string) (Statement, error) { return Piece{origin, sql}.Parse() }

// ParseHeader is [Parse] for a CREATE statement whose query may be beyond this
// package. What follows AS is left unread in Text; Query and Body stay nil.
func ParseHeader(sql string) (*Create, error) { return Piece{origin, sql}.ParseHeader() }

// ParseScript reads statements separated by semicolons.
func ParseScript(sql string) ([]Statement, error) {
	var statements []Statement
	for _, piece := range Split(sql) {
		s, err := piece.Parse()
		if err != nil {
			return nil, err
		}
		statements = append(statements, s)
	}
	return statements, nil
}

// ParseExpr reads one expression.
func ParseExpr(sql string) (Expr, error) { return run(Piece{origin, sql}, (*parser).expr) }

// ParseName reads a name of up to three parts, such as db."Schema".t.
func ParseName(text string) (*Name, error) { return run(Piece{origin, text}, (*parser).plainName) }

// Piece is one unread statement of a script. Positions in its tree and its
// errors are those of the script.
type Piece struct {
	Pos
	Text string
}

// Split cuts a script at its semicolons, leaving out empty statements and the
// comments between statements.
func Split(script string) []Piece {
	var pieces []Piece
	tokens := lex(script, origin)
	first := 0
	for i, t := range tokens {
		if t.kind != tokEnd && t.raw != ";" {
			continue
		}
		if i > first {
			last := tokens[i-1]
			pieces = append(pieces, Piece{tokens[first].Pos, script[tokens[first].Offset : last.Offset+len(last.raw)]})
		}
		first = i + 1
	}
	return pieces
}

// Parse is the package's [Parse].
func (s Piece) Parse() (Statement, error) {
	return run(s, func(p *parser) Statement {
		stmt := p.statement()
		p.finishStatement()
		return stmt
	})
}

// ParseHeader is the package's [ParseHeader].
func (s Piece) ParseHeader() (*Create, error) {
	return run(s, func(p *parser) *Create {
		p.headerOnly = true
		c := p.create()
		p.finishStatement()
		return c
	})
}

// Normalize removes differences of spacing, comments and unquoted case, so
// that SQL which does not parse can still be compared. Words after a colon
// keep their case, as paths are case-sensitive.
func Normalize(sql string) string {
	var words []string
	inPath, previous := false, ""
	for _, t := range lex(sql, origin) {
		text := t.raw
		isKey := previous == ":" || previous == "." && inPath
		if t.kind == tokWord && !isKey {
			text = t.value
		}
		inPath = isKey || t.raw == "]" || t.raw == "." && inPath
		words, previous = append(words, text), t.raw
	}
	return strings.TrimRight(strings.Join(words, " "), " ;")
}
