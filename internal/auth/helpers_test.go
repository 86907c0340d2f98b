package auth

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/config"
)

// allowed is the Kind of no refusal.
const allowed Kind = 0

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t testing.TB, what string, err error, want Kind) {
	t.Helper()
	got := allowed
	if e, ok := errors.AsType[*Error](err); ok {
		got = e.Kind
	} else if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
	if got != want {
		t.Errorf("%s: got kind %d (%v), want %d", what, got, err, want)
	}
}

// rig is an Authority with a keys file of its own.
type rig struct {
	*Authority
	t    testing.TB
	cfg  *config.Config
	path string
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, cfg: config.Default(), path: filepath.Join(t.TempDir(), "keys.json")}
	r.cfg.Auth = &config.Auth{KeysFile: r.path, MaxTokenTTL: 24 * time.Hour}
	r.start()
	return r
}

// rigged runs test on a virtual clock.
func rigged(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t)) })
}

// start replaces the Authority, as a restart does.
func (r *rig) start() {
	if r.Authority != nil {
		r.Close()
	}
	r.Authority = must(New(r.cfg, Options{Loopback: true, Logger: slog.New(slog.DiscardHandler)}))
	r.t.Cleanup(r.Close)
}

func (r *rig) key(name string, scope Scope) string {
	return must(CreateKey(r.path, name, scope, Limits{}))
}

func request(method string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, "http://127.0.0.1:8470/", nil)
	for pair := range slices.Chunk(headers, 2) {
		if pair[0] == "Host" {
			r.Host = pair[1]
		} else {
			r.Header.Set(pair[0], pair[1])
		}
	}
	return r
}

func writing(stream, producer string) Access {
	return Access{Permission: Write, Stream: stream, Producer: producer, Signable: true}
}

func (r *rig) admit(secret string, access Access) (*Grant, error) {
	return r.Admit(request(http.MethodPost, "Authorization", "Bearer "+secret), access)
}

func (r *rig) write(secret, stream, producer string) error {
	_, err := r.admit(secret, writing(stream, producer))
	return err
}

func (r *rig) mint(secret string, request TokenRequest) (string, error) {
	g, err := r.admit(secret, Access{Permission: Mint})
	if err != nil {
		return "", err
	}
	token, err := g.Mint(request)
	return token.Token, err
}
