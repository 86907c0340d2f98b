package snowsql

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

const (
	// maxHeight bounds the tree. A chain such as a + b + c is as high as it is long.
	maxHeight = 1000
	// maxDepth bounds the parser's recursion. It leaves room for the
	// canonical text of any tree within maxHeight.
	maxDepth = 4 * maxHeight

	tooDeep = "nested or chained too deeply; split the statement up"
)

// parser is a cursor over tokens. Its methods report a mistake by panicking
// with an *Error, which run recovers.
type parser struct {
	src        Piece
	tokens     []token
	at         int
	depth      int
	binds      int
	headerOnly bool
}

func run[T Node](src Piece, rule func(*parser) T) (result T, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Error:
			err = r
		default:
			panic(r)
		}
	}()
	p := &parser{src: src, tokens: lex(src.Text, src.Pos)}
	n := rule(p)
	if p.peek().kind != tokEnd {
		p.expected("the end of the statement")
	}
	walk(reflect.ValueOf(n), 1, func(n Node, height int) bool {
		if height > maxHeight {
			p.failAt(n, tooDeep)
		}
		return true
	})
	return n, nil
}

func (p *parser) finishStatement() {
	ended := false
	for p.accept(";") {
		ended = true
	}
	if ended && p.peek().kind != tokEnd {
		p.failAt(p.pos(), "only one statement is allowed here")
	}
}

// nest counts one level of recursion; defer the function it returns.
func (p *parser) nest() func() {
	if p.depth++; p.depth > maxDepth {
		p.failAt(p.pos(), tooDeep)
	}
	return func() { p.depth-- }
}

func (p *parser) token(i int) *token { return &p.tokens[min(i, len(p.tokens)-1)] }
func (p *parser) peek() *token       { return p.token(p.at) }
func (p *parser) ahead(n int) *token { return p.token(p.at + n) }
func (p *parser) pos() Pos           { return p.peek().Pos }

func (p *parser) next() *token {
	t := p.peek()
	p.at++
	return t
}

// textFrom returns the source from a position to the end of the last token read.
func (p *parser) textFrom(from Pos) string {
	last := p.token(p.at - 1)
	return p.src.Text[from.Offset-p.src.Offset : last.Offset+len(last.raw)-p.src.Offset]
}

// key returns the keyword or symbol that the token is, or "".
func (t *token) key() string {
	if t.kind == tokWord || t.kind == tokSymbol {
		return t.value
	}
	return ""
}

// measure counts the tokens of a phrase of keywords and symbols separated by
// spaces, or returns 0 if the phrase does not come next.
func (p *parser) measure(phrase string) int {
	for n := 0; ; n++ {
		word, rest, more := strings.Cut(phrase, " ")
		if p.ahead(n).key() != word {
			return 0
		}
		if !more {
			return n + 1
		}
		phrase = rest
	}
}

func (p *parser) is(phrase string) bool { return p.measure(phrase) > 0 }

func (p *parser) accept(phrase string) bool {
	n := p.measure(phrase)
	p.at += n
	return n > 0
}

// acceptAny reads the first phrase that comes next and returns it, or "".
func (p *parser) acceptAny(phrases ...string) string {
	for _, phrase := range phrases {
		if p.accept(phrase) {
			return phrase
		}
	}
	return ""
}

func (p *parser) expect(phrases ...string) string {
	phrase := p.acceptAny(phrases...)
	if phrase == "" {
		p.expected(strings.Join(phrases, " or "))
	}
	return phrase
}

func (p *parser) expectKind(kind tokenKind, what string) *token {
	if p.peek().kind != kind {
		p.expected(what)
	}
	return p.next()
}

func (p *parser) failAt(at Node, format string, args ...any) {
	panic(Errorf(at, format, args...))
}

// expected reports the next token. Literals may hold data or secrets, so they
// are described, not quoted.
func (p *parser) expected(what string) {
	t := p.peek()
	found := fmt.Sprintf("'%s'", t.raw)
	switch t.kind {
	case tokBad:
		p.failAt(t, "%s", t.value)
	case tokEnd:
		found = "the end of the text"
	case tokString, tokBinary:
		found = "a string"
	case tokNumber:
		found = "a number"
	default:
	}
	p.failAt(t, "expected %s, found %s", what, found)
}

// list reads one or more items separated by commas.
func list[T any](p *parser, item func() T) []T {
	items := []T{item()}
	for p.accept(",") {
		items = append(items, item())
	}
	return items
}

func parenthesized[T any](p *parser, rule func() T) T {
	p.expect("(")
	v := rule()
	p.expect(")")
	return v
}

func parenList[T any](p *parser, item func() T) []T {
	return parenthesized(p, func() []T { return list(p, item) })
}

// listUntil reads items, perhaps none, and then the closing symbol.
func listUntil[T any](p *parser, closer string, item func() T) []T {
	if p.accept(closer) {
		return nil
	}
	items := list(p, item)
	p.expect(closer)
	return items
}

func (t *token) isIdent() bool {
	return t.kind == tokQuoted || t.kind == tokWord && !reserved[t.value]
}

func (p *parser) ident() string {
	t := p.peek()
	if t.kind == tokWord && reserved[t.value] {
		p.failAt(t, "expected a name, found the reserved word %s; to use it as a name, write %s", t.value, QuoteIdent(t.value))
	}
	if !t.isIdent() {
		p.expected("a name")
	}
	return p.next().value
}

// columnName reads the name of a column that is being defined.
func (p *parser) columnName() string {
	if t := p.peek(); notColumn[t.key()] {
		p.failAt(t, "%s cannot name a column unless it is in double quotes", t.value)
	}
	return p.ident()
}

func (p *parser) optionalNames() []string {
	if !p.is("(") {
		return nil
	}
	return parenList(p, p.ident)
}

func (p *parser) str() string { return p.expectKind(tokString, "a string in single quotes").value }

func (p *parser) integer() int64 {
	pos, sign := p.pos(), p.acceptAny("-")
	n, err := strconv.ParseInt(sign+p.expectKind(tokNumber, "a whole number").value, 10, 64)
	if err != nil {
		p.failAt(pos, "expected a whole number of at most 18 digits")
	}
	return n
}

func (p *parser) plainName() *Name {
	n := &Name{Pos: p.pos(), Parts: []string{p.ident()}}
	if p.accept(". .") {
		n.Parts = append(n.Parts, "PUBLIC", p.ident())
	}
	for len(n.Parts) < 3 && p.accept(".") {
		n.Parts = append(n.Parts, p.ident())
	}
	return n
}

func (p *parser) name() *Name {
	pos := p.pos()
	if !p.accept("IDENTIFIER (") {
		return p.plainName()
	}
	n := &Name{Pos: pos}
	if p.is("?") || p.is(":") {
		n.Bind = p.bind()
	} else {
		n = p.nameWithin(pos, p.str())
	}
	p.expect(")")
	return n
}

// nameWithin reads a name held inside another token.
func (p *parser) nameWithin(pos Pos, text string) *Name {
	n, err := ParseName(text)
	if err != nil {
		p.failAt(pos, "this is not a valid name; use up to three parts, with double quotes around any that need them")
	}
	n.Pos = pos
	return n
}

func (p *parser) bind() *Bind {
	b := &Bind{Pos: p.pos()}
	if p.expect("?", ":") == "?" {
		p.binds++
		b.Index = p.binds
	} else {
		b.Index = p.ordinal(p.expectKind(tokNumber, "the number of a bind variable"))
	}
	return b
}

func (p *parser) ordinal(t *token) int {
	n, err := strconv.ParseInt(t.value, 10, 32)
	if err != nil || n < 1 {
		p.failAt(t, "expected a position, counting from 1")
	}
	return int(n)
}
