package auth

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/sluice/sluice/internal/config"
)

// clockLeeway forgives a provider whose clock is ahead. Expiry gets none.
const clockLeeway = time.Minute

// provider verifies the tokens of an OIDC issuer.
type provider struct {
	authority *Authority
	settings  config.OIDC
	subjects  map[string]Scope
	quota     *quota
	keys      *keySet
}

func newProvider(ctx context.Context, a *Authority, settings config.OIDC) (_ *provider, err error) {
	p := &provider{
		authority: a, settings: settings, subjects: map[string]Scope{},
		quota: newQuota(Limits{int64(settings.RequestsPerSecond), int64(settings.BytesPerSecond)}),
	}
	for name, subject := range settings.Subjects {
		if p.subjects[name], err = explicitScope(subject.Streams, subject.Producer); err != nil {
			return nil, fmt.Errorf("auth.oidc.subjects.%s: %w", name, err)
		}
	}
	p.keys, err = newKeySet(ctx, a, settings)
	return p, err
}

// explicitScope gives every stream only to "*". Many providers sign a token for
// any audience and anyone, so a valid token must not be enough.
func explicitScope(streams []string, producer string) (Scope, error) {
	scope := Scope{Streams: streams, Producer: producer}
	if len(streams) == 0 {
		return scope, fmt.Errorf("no stream is named; list some, or %q for all", config.Wildcard)
	}
	if slices.Contains(streams, config.Wildcard) {
		scope.Streams = nil
	}
	err := scope.normalize()
	return scope, err
}

func (p *provider) verify(ctx context.Context, token *jwt.JSONWebToken) (*Grant, error) {
	var claims jwt.Claims
	// Another issuer's token is no reason to fetch keys.
	if token.UnsafeClaimsWithoutVerification(&claims) != nil || claims.Issuer != p.settings.Issuer {
		return nil, errUnknown
	}
	keys, err := p.keys.find(ctx, token.Headers[0].KeyID)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		var all map[string]any
		if (key.Algorithm == "" || key.Algorithm == token.Headers[0].Algorithm) && token.Claims(key.Key, &claims, &all) == nil {
			return p.grant(claims, all)
		}
	}
	return nil, errUnknown
}

func (p *provider) grant(claims jwt.Claims, all map[string]any) (*Grant, error) {
	switch {
	case !claims.Audience.Contains(p.settings.Audience):
		return nil, refuse(Unauthenticated, "the token is meant for another audience; ask the provider for %q", p.settings.Audience)
	case claims.Expiry == nil:
		return nil, refuse(Unauthenticated, "the token never expires; get one with an exp claim")
	case !time.Now().Before(claims.Expiry.Time()):
		return nil, errExpired
	case time.Until(claims.NotBefore.Time()) > clockLeeway:
		return nil, refuse(Unauthenticated, "the token is not valid yet; check the clocks")
	}
	scope, err := p.scope(claims.Subject, all)
	if err != nil {
		return nil, err
	}
	return &Grant{
		authority: p.authority, principal: fmt.Sprintf("oidc:%.200s", claims.Subject),
		scope: scope, quota: p.quota, expires: claims.Expiry.Time(),
	}, nil
}

func (p *provider) scope(subject string, claims map[string]any) (Scope, error) {
	if scope, ok := p.subjects[subject]; ok {
		return scope, nil
	}
	var producer string
	if name := p.settings.ProducerClaim; name != "" {
		if producer, _ = claims[name].(string); producer == "" || strings.HasSuffix(producer, "*") {
			return Scope{}, refuse(Forbidden, "the token's %s claim must name one producer", name)
		}
	}
	scope, err := explicitScope(words(claims[p.settings.StreamsClaim]), producer)
	if err != nil {
		return scope, refuse(Forbidden, "the token's subject is not in auth.oidc.subjects, and its claims, such as %s, give no scope: %v", p.settings.StreamsClaim, err)
	}
	return scope, nil
}

// words reads a claim that is a list, or one string with spaces.
func words(claim any) (list []string) {
	switch claim := claim.(type) {
	case string:
		return strings.Fields(claim)
	case []any:
		for _, item := range claim {
			word, _ := item.(string)
			list = append(list, word)
		}
	}
	return list
}
