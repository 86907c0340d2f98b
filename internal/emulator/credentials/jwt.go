package credentials

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const (
	maxJWTLife = time.Hour
	// maxClockLead is how far a caller's clock may run ahead of ours.
	maxClockLead = time.Minute
	// Claimed times above this count milliseconds: as seconds it is the year 5138.
	millisecondsFrom = 1e11
	minKeyBits       = 2048
)

// The reasons for which Snowflake refuses a JWT.
const (
	detailUnknownUser  = "394300"
	detailTimesMissing = "394301"
	detailIssueTime    = "394302"
	detailExpired      = "394303"
	detailFingerprint  = "394304"
	detailAlgorithm    = "394305"
	detailSignature    = "394306"
	detailOtherAccount = "394307"
)

// Fingerprint returns the key's RSA_PUBLIC_KEY_FP, or "" if it is not a usable key.
func Fingerprint(key *rsa.PublicKey) string {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return ""
	}
	sum := sha256.Sum256(der)
	return "SHA256:" + base64.StdEncoding.EncodeToString(sum[:])
}

// invalidJWT gives the reason outright, where Snowflake makes an administrator look it up.
func invalidJWT(detail, reason string) *Error {
	return &Error{Code: CodeInvalidJWT, Detail: detail, Message: fmt.Sprintf("JWT token is invalid. [%s: %s]", detail, reason)}
}

func (a *Account) verifyJWT(raw string, now time.Time) (Identity, error) {
	claims := jwt.MapClaims{}
	token, parts, err := jwt.NewParser().ParseUnverified(raw, claims)
	if err != nil {
		return Identity{}, invalidJWT(detailSignature, "the bearer is neither a JWT nor a known token")
	}
	if token.Method != jwt.SigningMethodRS256 {
		return Identity{}, invalidJWT(detailAlgorithm, "the algorithm must be RS256")
	}
	user, key, err := a.claimedKey(claims)
	if err != nil {
		return Identity{}, err
	}
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	if err != nil || token.Method.Verify(parts[0]+"."+parts[1], signature, key) != nil {
		return Identity{}, invalidJWT(detailSignature, "the signature does not match the user's key")
	}
	expires, err := checkTimes(claims, now)
	if err != nil {
		return Identity{}, err
	}
	scope, _ := claims["scp"].(string)
	id := Identity{Kind: KeyPair, User: user.Name, Role: user.DefaultRole, Expires: expires}
	return a.Assume(id, strings.TrimPrefix(scope, "session:role:"))
}

// claimedKey finds the user and key that the claims name. It folds no case, since
// upper-casing is the client's duty.
func (a *Account) claimedKey(claims jwt.MapClaims) (User, *rsa.PublicKey, error) {
	subject, _ := claims["sub"].(string)
	issuer, _ := claims["iss"].(string)
	name, ok := strings.CutPrefix(subject, a.name+".")
	if !ok {
		return User{}, nil, invalidJWT(detailOtherAccount, "sub must be "+a.name+".<USER>, in upper case")
	}
	user, ok := a.User(name)
	if !ok {
		return User{}, nil, invalidJWT(detailUnknownUser, "sub names no user; it must be in upper case")
	}
	i := slices.IndexFunc(user.Keys, func(k *rsa.PublicKey) bool {
		return k.N.BitLen() >= minKeyBits && issuer == subject+"."+Fingerprint(k)
	})
	if i < 0 {
		return User{}, nil, invalidJWT(detailFingerprint, "iss must be sub, a dot and the fingerprint of one of the user's keys")
	}
	return user, user.Keys[i], nil
}

// checkTimes returns when the JWT ends: at exp, or an hour after iat if that is sooner.
func checkTimes(claims jwt.MapClaims, now time.Time) (time.Time, error) {
	issued, hasIssued := claimedTime(claims["iat"])
	expires, hasExpires := claimedTime(claims["exp"])
	if limit := issued.Add(maxJWTLife); expires.After(limit) {
		expires = limit
	}
	switch {
	case !hasIssued || !hasExpires:
		return time.Time{}, invalidJWT(detailTimesMissing, "iat and exp are required")
	case issued.After(now.Add(maxClockLead)):
		return time.Time{}, invalidJWT(detailIssueTime, "iat is in the future; check the clock")
	case !now.Before(expires):
		return time.Time{}, invalidJWT(detailExpired, "it has expired, or was issued over an hour ago")
	}
	return expires, nil
}

func claimedTime(claim any) (time.Time, bool) {
	n, ok := claim.(float64)
	if n > millisecondsFrom {
		return time.UnixMilli(int64(n)), ok
	}
	return time.Unix(int64(n), 0), ok
}
