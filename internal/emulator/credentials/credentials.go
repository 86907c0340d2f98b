// Package credentials decides who is calling the emulator. It knows one account's
// users and checks key-pair JWTs, programmatic access tokens and OAuth tokens the
// way Snowflake documents, for the streaming API and the SQL protocol alike.
package credentials

import (
	"crypto/rsa"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind is a type of credential, spelled as in the
// X-Snowflake-Authorization-Token-Type header.
type Kind string

// The kinds of credential. Any lets Verify tell the kind from the token.
const (
	Any     Kind = ""
	KeyPair Kind = "KEYPAIR_JWT"
	OAuth   Kind = "OAUTH"
	PAT     Kind = "PROGRAMMATIC_ACCESS_TOKEN"
)

// Snowflake's codes for a refused credential.
const (
	CodeInvalidJWT   = "390144"
	CodeInvalidOAuth = "390303"
	CodeExpiredOAuth = "390318"
	CodeInvalidPAT   = "394400"
	CodeRoleRefused  = "390186"
)

// Error is a refusal. Every error that this package returns is one.
type Error struct {
	Code string
	// Detail is the code that SYSTEM$GET_LOGIN_FAILURE_DETAILS would give for a JWT.
	Detail  string
	Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

// User is a login. Names and roles are as stored, so normally upper case.
type User struct {
	Name        string
	Keys        []*rsa.PublicKey
	DefaultRole string
	// Roles are those the user may take besides DefaultRole and PUBLIC.
	Roles []string
}

// Token is a programmatic access token or an OAuth access token.
type Token struct {
	Kind   Kind
	Secret string
	User   string
	// Role, if set, is the only role that the token may use.
	Role string
	// Expires is zero for a token that never does.
	Expires time.Time
}

// Identity is a verified caller.
type Identity struct {
	Kind       Kind
	User, Role string
	// Expires is when the credential ends, or zero if it never does.
	Expires time.Time

	roleFixed bool
}

// Account holds the users and tokens of one account. It is safe for concurrent use.
type Account struct {
	name string

	mu     sync.RWMutex
	users  map[string]User
	tokens map[string]Token
}

// NewAccount returns an account, named like "myorg-myacct", with the given users.
func NewAccount(name string, users ...User) *Account {
	a := &Account{name: strings.ToUpper(name), users: map[string]User{}, tokens: map[string]Token{}}
	for _, u := range users {
		a.PutUser(u)
	}
	return a
}

// Name returns the account's name as it appears in JWT claims.
func (a *Account) Name() string { return a.name }

// PutUser adds or replaces a user.
func (a *Account) PutUser(u User) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.users[u.Name] = u
}

// User returns the user of that name.
func (a *Account) User(name string) (User, bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	u, ok := a.users[name]
	return u, ok
}

// PutToken adds or replaces a token.
func (a *Account) PutToken(t Token) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tokens[t.Secret] = t
}

// RevokeToken makes a token unknown.
func (a *Account) RevokeToken(secret string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.tokens, secret)
}

// Verify checks a credential at the given time and returns its holder, in the role
// that the credential names or else the user's default.
func (a *Account) Verify(kind Kind, secret string, now time.Time) (Identity, error) {
	a.mu.RLock()
	token, known := a.tokens[secret]
	a.mu.RUnlock()

	switch {
	case kind == KeyPair, kind == Any && !known:
		return a.verifyJWT(secret, now)
	case !known, kind != Any && kind != token.Kind:
		return Identity{}, invalidToken(kind)
	}
	return a.verifyToken(token, now)
}

func (a *Account) verifyToken(t Token, now time.Time) (Identity, error) {
	user, ok := a.User(t.User)
	expired := !t.Expires.IsZero() && !now.Before(t.Expires)
	switch {
	case expired && t.Kind == OAuth:
		return Identity{}, &Error{Code: CodeExpiredOAuth, Message: "OAuth access token expired."}
	case expired, !ok:
		return Identity{}, invalidToken(t.Kind)
	}
	id, err := a.Assume(Identity{Kind: t.Kind, User: user.Name, Role: user.DefaultRole, Expires: t.Expires}, t.Role)
	id.roleFixed = t.Role != ""
	return id, err
}

func invalidToken(kind Kind) *Error {
	if kind == PAT {
		return &Error{Code: CodeInvalidPAT, Message: "Programmatic access token is invalid."}
	}
	return &Error{Code: CodeInvalidOAuth, Message: "Invalid OAuth access token."}
}

// Assume returns id acting in role, written as in SQL: folded to upper case unless
// it is in double quotes. An empty role changes nothing.
func (a *Account) Assume(id Identity, role string) (Identity, error) {
	if role == "" {
		return id, nil
	}
	role = Fold(role)
	user, _ := a.User(id.User)
	granted := role == user.DefaultRole || role == "PUBLIC" || slices.Contains(user.Roles, role)
	if !granted || id.roleFixed && role != id.Role {
		return Identity{}, &Error{
			Code:    CodeRoleRefused,
			Message: fmt.Sprintf("Role '%s' is not granted to this user, or the credential is tied to another role.", role),
		}
	}
	id.Role = role
	return id, nil
}

// Fold returns an identifier as Snowflake stores it: what is inside its double
// quotes if it has them, and otherwise in upper case.
func Fold(identifier string) string {
	if n := len(identifier); n >= 2 && identifier[0] == '"' && identifier[n-1] == '"' {
		return strings.ReplaceAll(identifier[1:n-1], `""`, `"`)
	}
	return strings.ToUpper(identifier)
}
