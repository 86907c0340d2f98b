package snowsql

// Token is one word, name, literal or symbol, for tools that must find their
// way in SQL that does not parse, or change a part of it and keep the rest.
type Token struct {
	Pos
	Raw string // as written
	// Key is an unquoted word in upper case, or a symbol; otherwise it is empty.
	Key string
	// Value is a name as stored, or a literal's text with its escapes resolved.
	Value string
	// IsName is set for a quoted name, and for a word that is not reserved.
	IsName, IsString bool
}

// End returns the offset just after the token.
func (t Token) End() int { return t.Offset + len(t.Raw) }

// Tokens cuts the statement into tokens, leaving out spaces and comments.
func (s Piece) Tokens() []Token {
	all := lex(s.Text, s.Pos)
	tokens := make([]Token, len(all)-1)
	for i := range tokens {
		t := &all[i]
		tokens[i] = Token{t.Pos, t.raw, t.key(), t.value, t.isIdent(), t.kind == tokString}
	}
	return tokens
}
