package credentials

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

var now = time.Unix(1_800_000_000, 0)

func newKey(t *testing.T, bits int) *rsa.PrivateKey {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, bits)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// verdict is the role of an accepted credential, or the most exact code of its refusal.
func verdict(id Identity, err error) string {
	e, refused := errors.AsType[*Error](err)
	switch {
	case !refused:
		return id.Role
	case e.Detail != "":
		return e.Detail
	}
	return e.Code
}

func TestKeyPairJWTIsCheckedInFull(t *testing.T) {
	key, short := newKey(t, 2048), newKey(t, 1024)
	fingerprint := Fingerprint(&key.PublicKey)
	account := NewAccount("org-acct", User{
		Name: "U", Keys: []*rsa.PublicKey{&short.PublicKey, &key.PublicKey}, DefaultRole: "LOADER", Roles: []string{"OTHER"},
	})
	type claims = jwt.MapClaims
	at := func(d time.Duration) int64 { return now.Add(d).Unix() }
	for name, tc := range map[string]struct {
		change claims
		method jwt.SigningMethod
		signer *rsa.PrivateKey
		want   string
	}{
		"good":                   {want: "LOADER"},
		"milliseconds":           {change: claims{"iat": now.UnixMilli(), "exp": now.UnixMilli() + 1000}, want: "LOADER"},
		"reused for 59 minutes":  {change: claims{"iat": at(-59 * time.Minute)}, want: "LOADER"},
		"granted role":           {change: claims{"scp": "session:role:other"}, want: "OTHER"},
		"role not granted":       {change: claims{"scp": "session:role:ADMIN"}, want: CodeRoleRefused},
		"lower-case account":     {change: claims{"sub": "org-acct.U"}, want: detailOtherAccount},
		"lower-case user":        {change: claims{"sub": "ORG-ACCT.u"}, want: detailUnknownUser},
		"upper-case fingerprint": {change: claims{"iss": "ORG-ACCT.U." + strings.ToUpper(fingerprint)}, want: detailFingerprint},
		"short key":              {change: claims{"iss": "ORG-ACCT.U." + Fingerprint(&short.PublicKey)}, signer: short, want: detailFingerprint},
		"another key":            {signer: short, want: detailSignature},
		"RS512":                  {method: jwt.SigningMethodRS512, want: detailAlgorithm},
		"no iat":                 {change: claims{"iat": nil}, want: detailTimesMissing},
		"issued in the future":   {change: claims{"iat": at(2 * time.Minute)}, want: detailIssueTime},
		"expired":                {change: claims{"exp": at(0)}, want: detailExpired},
		"over an hour old":       {change: claims{"iat": at(-time.Hour)}, want: detailExpired},
	} {
		t.Run(name, func(t *testing.T) {
			all := claims{"iss": "ORG-ACCT.U." + fingerprint, "sub": "ORG-ACCT.U", "iat": at(0), "exp": at(time.Hour)}
			maps.Copy(all, tc.change)
			if tc.method == nil {
				tc.method = jwt.SigningMethodRS256
			}
			if tc.signer == nil {
				tc.signer = key
			}
			token, err := jwt.NewWithClaims(tc.method, all).SignedString(tc.signer)
			if err != nil {
				t.Fatal(err)
			}
			for _, kind := range []Kind{KeyPair, Any} {
				if got := verdict(account.Verify(kind, token, now)); got != tc.want {
					t.Errorf("as kind %q: got %s, want %s", kind, got, tc.want)
				}
			}
		})
	}
}

func TestTokensWorkOnlyAsTheirOwnKindAndUntilTheyEnd(t *testing.T) {
	account := NewAccount("org-acct", User{Name: "U", DefaultRole: "LOADER", Roles: []string{"OTHER"}})
	account.PutToken(Token{Kind: PAT, Secret: "pat", User: "U", Role: "OTHER"})
	account.PutToken(Token{Kind: OAuth, Secret: "oauth", User: "U", Expires: now.Add(time.Second)})
	account.PutToken(Token{Kind: OAuth, Secret: "old", User: "U", Expires: now})
	account.PutToken(Token{Kind: PAT, Secret: "revoked", User: "U"})
	account.RevokeToken("revoked")
	for _, tc := range []struct {
		kind         Kind
		secret, want string
	}{
		{PAT, "pat", "OTHER"},
		{Any, "pat", "OTHER"},
		{OAuth, "oauth", "LOADER"},
		{OAuth, "pat", CodeInvalidOAuth},
		{KeyPair, "pat", detailSignature},
		{OAuth, "old", CodeExpiredOAuth},
		{PAT, "revoked", CodeInvalidPAT},
		{Any, "", detailSignature},
	} {
		if got := verdict(account.Verify(tc.kind, tc.secret, now)); got != tc.want {
			t.Errorf("%q as kind %q: got %s, want %s", tc.secret, tc.kind, got, tc.want)
		}
	}

	tied, _ := account.Verify(PAT, "pat", now)
	if got := verdict(account.Assume(tied, "LOADER")); got != CodeRoleRefused {
		t.Errorf("a token tied to one role took another: %s", got)
	}
}
