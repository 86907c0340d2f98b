package auth

import (
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/sluice/sluice/internal/config"
)

const (
	// Fetches are at least fetchGap apart, whatever tokens arrive.
	fetchGap     = 5 * time.Second
	fetchTimeout = 5 * time.Second
	// Keys are fetched again after keysFresh, and serve through an outage until keysStale.
	keysFresh = 5 * time.Minute
	keysStale = 24 * time.Hour

	maxDocumentBytes = 1 << 20
	minRSABits       = 2048
)

var errProviderAway = refuse(Unavailable, "the identity provider's keys cannot be fetched, and the gateway's log says why; resend unchanged")

// keySet holds a provider's public keys. It fetches only from where the
// settings point, never from an address in a token, and follows no redirect.
type keySet struct {
	authority *Authority
	life      context.Context
	settings  config.OIDC
	transport http.RoundTripper

	mu             sync.Mutex
	keys           []jose.JSONWebKey
	fetched, tried time.Time
	fetching       chan struct{} // closed when the fetch in progress ends; nil if none is
}

func newKeySet(life context.Context, a *Authority, settings config.OIDC) (*keySet, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if settings.CAFile != "" {
		pool, err := ReadCertificates(settings.CAFile)
		if err != nil {
			return nil, fmt.Errorf("auth.oidc.ca_file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: pool, MinVersion: tls.VersionTLS12}
	}
	return &keySet{authority: a, life: life, settings: settings, transport: transport}, nil
}

// ReadCertificates returns the certificates of a PEM file, which must hold some.
func ReadCertificates(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return pool, nil
}

// find returns the keys with an id, or all for an empty one. It waits for a
// fetch unless those are fresh, or the provider is known to be away.
func (s *keySet) find(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	s.mu.Lock()
	keys := s.matching(id)
	fresh, away := time.Since(s.fetched) <= keysFresh, s.tried.After(s.fetched)
	if (keys == nil || !fresh) && s.fetching == nil && time.Since(s.tried) >= fetchGap {
		s.fetching = make(chan struct{})
		s.authority.running.Go(s.refresh)
	}
	fetching := s.fetching
	s.mu.Unlock()
	if keys != nil && (fresh || away) {
		return keys, nil
	}
	if fetching != nil {
		select {
		case <-fetching:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if keys = s.matching(id); keys == nil && s.tried.After(s.fetched) {
		return nil, errProviderAway
	}
	return keys, nil
}

func (s *keySet) matching(id string) (keys []jose.JSONWebKey) {
	if time.Since(s.fetched) > keysStale {
		return nil
	}
	for _, key := range s.keys {
		if id == "" || key.KeyID == id {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *keySet) refresh() {
	ctx, cancel := context.WithTimeout(s.life, fetchTimeout)
	defer cancel()
	keys, err := s.fetch(ctx)
	if err != nil && s.life.Err() == nil {
		s.authority.options.Logger.Warn("the identity provider's keys cannot be fetched", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried = time.Now(); err == nil {
		s.keys, s.fetched = keys, s.tried
	}
	close(s.fetching)
	s.fetching = nil
}

func (s *keySet) fetch(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	address := s.settings.JWKSURL
	if address == "" {
		if address, err = s.discover(ctx); err != nil {
			return nil, err
		}
	}
	var document struct{ Keys []json.RawMessage }
	if err := s.get(ctx, address, &document); err != nil {
		return nil, err
	}
	if document.Keys == nil {
		return nil, fmt.Errorf("%s is not a key set; check auth.oidc.jwks_url", address)
	}
	for _, text := range document.Keys { // One by one, so that a key of a new kind spoils no other.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) != nil || !key.IsPublic() || key.Use != "" && key.Use != "sig" {
			continue
		}
		if public, isRSA := key.Key.(*rsa.PublicKey); !isRSA || public.N.BitLen() >= minRSABits {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s *keySet) discover(ctx context.Context) (string, error) {
	var document struct {
		Issuer string `json:"issuer"`
		JWKS   string `json:"jwks_uri"`
	}
	if err := s.get(ctx, strings.TrimSuffix(s.settings.Issuer, "/")+"/.well-known/openid-configuration", &document); err != nil {
		return "", err
	}
	if document.Issuer != s.settings.Issuer {
		return "", fmt.Errorf("the provider calls itself %.200q; set auth.oidc.issuer to exactly that", document.Issuer)
	}
	downgraded := strings.HasPrefix(s.settings.Issuer, "https:") && !strings.HasPrefix(document.JWKS, "https:")
	if downgraded || !config.IsSecureURL(document.JWKS) {
		return "", errors.New("the provider gives no https address for its keys; set auth.oidc.jwks_url")
	}
	return document.JWKS, nil
}

func (s *keySet) get(ctx context.Context, address string, document any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %w", address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: status %d", address, response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDocumentBytes)).Decode(document); err != nil {
		return fmt.Errorf("GET %s: not JSON of at most %d bytes: %w", address, maxDocumentBytes, err)
	}
	return nil
}
