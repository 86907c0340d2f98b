package auth

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestATokenIsNeverWiderThanItsKey(t *testing.T) {
	rigged(t, func(t *testing.T, r *rig) {
		key := r.key("k", Scope{Streams: []string{"a", "b"}, Producer: "fleet"})
		for name, c := range map[string]struct {
			request TokenRequest
			want    Kind
		}{
			"another stream":   {TokenRequest{Streams: []string{"a", "c"}}, Forbidden},
			"another producer": {TokenRequest{Producer: new("fleet2")}, Forbidden},
			"a wider pattern":  {TokenRequest{Producer: new("fleet*")}, Forbidden},
			"no streams":       {TokenRequest{Streams: []string{}}, Invalid},
			"a blank stream":   {TokenRequest{Streams: []string{""}}, Invalid},
			"no producer":      {TokenRequest{Producer: new("")}, Invalid},
			"no life":          {TokenRequest{TTLSeconds: new(int64(0))}, Invalid},
			"too long a life":  {TokenRequest{TTLSeconds: new(int64(86401))}, Invalid},
		} {
			_, err := r.mint(key, c.request)
			expect(t, name, err, c.want)
		}
		_, err := r.mint(r.key("till", Scope{Producer: "till"}), TokenRequest{Producer: new("other")})
		expect(t, "another producer, on all streams", err, Forbidden)

		same := must(r.mint(key, TokenRequest{}))
		expect(t, "the key's scope", r.write(same, "b", "fleet"), allowed)
		expect(t, "beyond it", r.write(same, "c", "fleet"), Forbidden)
		narrow := must(r.mint(key, TokenRequest{Streams: []string{"A"}, Producer: new("fleet:7")}))
		expect(t, "its own", r.write(narrow, "a", "fleet:7:boot"), allowed)
		expect(t, "the key's other stream", r.write(narrow, "b", "fleet:7"), Forbidden)
		expect(t, "a sibling", r.write(narrow, "a", "fleet:70"), Forbidden)
		_, err = r.mint(narrow, TokenRequest{})
		expect(t, "a token from a token", err, Forbidden)

		succeed(t, os.WriteFile(r.path, []byte(strings.Replace(string(must(os.ReadFile(r.path))), `"b"`, `"a"`, 1)), 0o600))
		time.Sleep(time.Second)
		expect(t, "once the key is narrowed", r.write(same, "b", "fleet"), Forbidden)
	})
}

func TestATokenEndsWithItsTimeOrItsKey(t *testing.T) {
	rigged(t, func(t *testing.T, r *rig) {
		key := r.key("k", Scope{})
		time.Sleep(700 * time.Millisecond)
		short, long := must(r.mint(key, TokenRequest{TTLSeconds: new(int64(1))})), must(r.mint(key, TokenRequest{}))
		time.Sleep(999 * time.Millisecond)
		expect(t, "within its life", r.write(short, "s", ""), allowed)
		time.Sleep(time.Second)
		expect(t, "after it", r.write(short, "s", ""), Unauthenticated)

		expect(t, "before the revocation", r.write(long, "s", ""), allowed)
		succeed(t, RevokeKey(r.path, "k"))
		r.key("k", Scope{})
		time.Sleep(time.Second)
		expect(t, "under a new key of the same name", r.write(long, "s", ""), Unauthenticated)
	})
}

func TestTokensOutlastARestartAndNeedTheSameSecret(t *testing.T) {
	rigged(t, func(t *testing.T, r *rig) {
		token := must(r.mint(r.key("k", Scope{}), TokenRequest{}))
		r.start()
		expect(t, "after a restart", r.write(token, "s", ""), allowed)

		shared := filepath.Join(t.TempDir(), "secret")
		r.cfg.Auth.TokenSecretFile = shared
		if _, err := New(r.cfg, r.options); err == nil {
			t.Error("a named secret was made up")
		}
		succeed(t, os.WriteFile(shared, []byte("short"), 0o600))
		if _, err := New(r.cfg, r.options); err == nil {
			t.Error("a short secret was taken")
		}
		for secret, want := range map[string]Kind{string(must(os.ReadFile(r.path + ".secret"))): allowed, randomHex(32): Unauthenticated} {
			succeed(t, os.WriteFile(shared, []byte(secret), 0o600))
			r.start()
			expect(t, "on another node", r.write(token, "s", ""), want)
		}
	})
}

func TestAnAlteredTokenIsRefused(t *testing.T) {
	rigged(t, func(t *testing.T, r *rig) {
		key := r.key("k", Scope{})
		narrow := strings.Split(must(r.mint(key, TokenRequest{Streams: []string{"a"}})), ".")
		wide := strings.Split(must(r.mint(key, TokenRequest{})), ".")
		named := func(alg string) string { return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"` + alg + `"}`)) }
		for name, parts := range map[string][]string{
			"other claims":      {narrow[0], wide[1], narrow[2]},
			"no signature":      {wide[0], wide[1], ""},
			"no algorithm":      {named("none"), wide[1], ""},
			"another algorithm": {named("RS256"), wide[1], wide[2]},
			"cut short":         wide[:2],
		} {
			expect(t, name, r.write(strings.Join(parts, "."), "b", ""), Unauthenticated)
		}
	})
}
