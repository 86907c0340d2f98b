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
	"maps"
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
	// maxWaiting bounds the requests that sit out a fetchGap, since anyone can make one.
	maxWaiting = 256

	maxDocumentBytes = 1 << 20
	minRSABits       = 2048
)

var (
	errProviderAway = refuse(Unavailable, "the identity provider's keys cannot be fetched, and the gateway's log says why; resend unchanged")
	errKeysAwaited  = refuse(Unavailable, "the identity provider's keys are about to be fetched again; resend unchanged")
)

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
	asked          time.Time     // when the fetch that last ended had begun
	fetching       chan struct{} // closed when the fetch in progress ends; nil if none is
	waiting        int           // callers of findNewer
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
	if keys == nil || !fresh {
		s.startFetch()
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

// findNewer is for a token that find's keys did not verify, in a request that
// arrived at the given time. If its key may be newer than the last fetch, this
// waits for the next: a sender takes a refusal for final, and a provider may
// sign with a key from the moment that it publishes it.
func (s *keySet) findNewer(ctx context.Context, id string, issued, arrived time.Time) ([]jose.JSONWebKey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if issued.Add(clockLeeway).Before(s.fetched) {
		return s.matching(id), nil
	}
	if s.waiting >= maxWaiting {
		return nil, errKeysAwaited
	}
	s.waiting++
	defer func() { s.waiting-- }()
	for s.asked.Before(arrived) {
		var due <-chan time.Time
		if wait := fetchGap - time.Since(s.tried); wait > 0 {
			due = time.After(wait)
		} else {
			s.startFetch()
		}
		fetching := s.fetching
		s.mu.Unlock()
		select {
		case <-due:
		case <-fetching:
		case <-ctx.Done():
		}
		s.mu.Lock()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	if s.tried.After(s.fetched) {
		return nil, errProviderAway
	}
	return s.matching(id), nil
}

// startFetch does nothing if one is in progress, or the last was too recent.
func (s *keySet) startFetch() {
	if s.fetching == nil && time.Since(s.tried) >= fetchGap {
		s.fetching = make(chan struct{})
		s.authority.running.Go(s.refresh)
	}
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
	began := time.Now()
	keys, err := s.fetch(ctx)
	if err != nil && s.life.Err() == nil {
		s.authority.options.Logger.Warn("the identity provider's keys cannot be fetched", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked, s.tried = began, time.Now(); err == nil {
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
		if key, ok := signingKey(text); ok {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		s.authority.options.Logger.Warn("the identity provider has no usable key; let it sign with RSA of 2,048 bits or more, ECDSA or Ed25519", "address", address)
	}
	return keys, nil
}

// signingKey reads one key, without its certificates and their thumbprints:
// nothing here relies on them, and one in an unusual form would spoil the key.
func signingKey(text []byte) (key jose.JSONWebKey, ok bool) {
	var members map[string]json.RawMessage
	if json.Unmarshal(text, &members) != nil {
		return key, false
	}
	maps.DeleteFunc(members, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "x5") })
	text, err := json.Marshal(members)
	if err != nil || key.UnmarshalJSON(text) != nil || !key.IsPublic() || key.Use != "" && key.Use != "sig" {
		return key, false
	}
	public, isRSA := key.Key.(*rsa.PublicKey)
	return key, !isRSA || public.N.BitLen() >= minRSABits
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
