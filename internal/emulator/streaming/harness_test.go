package streaming

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/store"
)

const (
	pipePath = "databases/DB/schemas/S/pipes/T-STREAMING"
	testPAT  = "a-programmatic-token"
	// patience is how long the test client waits for an answer.
	patience = 30 * time.Second
)

var (
	table       = store.Name{Database: "DB", Schema: "S", Object: "T"}
	defaultPipe = table.DefaultPipe()

	testKey = sync.OnceValue(func() *rsa.PrivateKey {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		if err != nil {
			panic(err)
		}
		return key
	})
)

// rig is a Server and a client that does exactly what each test spells out.
type rig struct {
	*Server
	t         testing.TB
	memory    *store.Memory
	transport http.RoundTripper
	account   string // Base URLs.
	ingest    string
	token     string
}

func newRig(t testing.TB, cfg Config) *rig {
	r := &rig{t: t, memory: &store.Memory{}, account: AccountURL, ingest: "https://ingest-a.snowflake.test", token: testPAT}
	r.memory.CreateTable(table, store.Column{Name: "N", NotNull: true})
	if cfg.Store == nil {
		cfg.Store = r.memory
	}
	cfg.Account = credentials.NewAccount("org-acct",
		credentials.User{Name: "U", Keys: []*rsa.PublicKey{&testKey().PublicKey}, DefaultRole: "LOADER", Roles: []string{"OTHER"}})
	cfg.Account.PutToken(credentials.Token{Kind: credentials.PAT, Secret: testPAT, User: "U"})
	r.Server = New(cfg)
	r.transport = r.Server
	t.Cleanup(r.Close)
	return r
}

// simulate runs test on a virtual clock.
func simulate(t *testing.T, cfg Config, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, cfg)) })
}

type reply struct {
	status int
	header http.Header
	text   string
	fields object
	err    error
}

func (p reply) next() string {
	token, _ := p.fields["next_continuation_token"].(string)
	return token
}

func (p reply) channel() object {
	status, _ := p.fields["channel_status"].(object)
	return status
}

// do sends a well-formed request, except for the given header pairs. An empty value
// removes the header.
func (r *rig) do(method, address, body string, headers ...string) reply {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	headers = append([]string{"Accept", "application/json", "Authorization", "Bearer " + r.token, "Content-Type", "application/x-ndjson"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i+1] == "" {
			request.Header.Del(headers[i])
		}
	}
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	p := reply{status: response.StatusCode, header: response.Header, text: string(text), err: err}
	_ = json.Unmarshal(text, &p.fields) // Some answers are not objects.
	return p
}

func (r *rig) jwt() string {
	token, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
		"iss": "ORG-ACCT.U." + credentials.Fingerprint(&testKey().PublicKey),
		"sub": "ORG-ACCT.U",
		"iat": time.Now().Unix(),
		"exp": time.Now().Add(time.Hour).Unix(),
	}).SignedString(testKey())
	r.equal(err, nil)
	return token
}

func (r *rig) discover() reply { return r.do(http.MethodGet, r.account+"/v2/streaming/hostname", "") }

func (r *rig) grant(form url.Values, bearer string) reply {
	return r.do(http.MethodPost, r.account+"/oauth/token", form.Encode(),
		"Content-Type", "application/x-www-form-urlencoded", "Authorization", bearer, "Accept", "")
}

func (r *rig) exchange(scope string) reply {
	return r.grant(url.Values{"grant_type": {grantJWT}, "scope": {scope}}, "Bearer "+r.jwt())
}

func (r *rig) channelURL(name string) string {
	return r.ingest + "/v2/streaming/" + pipePath + "/channels/" + name
}

func (r *rig) openWith(name, body string) reply {
	return r.do(http.MethodPut, r.channelURL(name), body)
}

func (r *rig) openGuarded() reply { return r.openWith("C", `{"fail_on_uncommitted_rows":true}`) }

// open opens channel C and returns its continuation token.
func (r *rig) open() string {
	r.t.Helper()
	return r.ok(r.openWith("C", "{}")).next()
}

func (r *rig) post(name, token, query, body string, headers ...string) reply {
	address := r.ingest + "/v2/streaming/data/" + pipePath + "/channels/" + name + "/rows?continuationToken=" + url.QueryEscape(token)
	return r.do(http.MethodPost, address+query, body, headers...)
}

// send appends the row {"N":n} to channel C under the offset token n.
func (r *rig) send(token string, n int) reply {
	return r.post("C", token, fmt.Sprintf("&startOffsetToken=%d&endOffsetToken=%d", n, n), fmt.Sprintf("{\"N\":%d}\n", n))
}

// feed opens channel C, sends the rows 1 to n and returns the next continuation token.
func (r *rig) feed(n int) string {
	r.t.Helper()
	token := r.open()
	for i := 1; i <= n; i++ {
		token = r.ok(r.send(token, i)).next()
	}
	return token
}

func (r *rig) askStatus(names ...string) reply {
	body, _ := json.Marshal(object{"channel_names": names})
	return r.do(http.MethodPost, r.ingest+"/v2/streaming/"+pipePath+statusSuffix, string(body))
}

func (r *rig) statuses(names ...string) object {
	r.t.Helper()
	statuses, _ := r.ok(r.askStatus(names...)).fields["channel_statuses"].(object)
	return statuses
}

// status returns that of channel C, or nil if it is absent.
func (r *rig) status() object {
	r.t.Helper()
	status, _ := r.statuses("C")["C"].(object)
	return status
}

func (r *rig) committed() any { return r.status()["last_committed_offset_token"] }

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle lets the usual commit delay pass.
func (r *rig) settle() { r.pass(DefaultCommitDelay) }

// holds checks the table's values of N, given in order and separated by spaces.
func (r *rig) holds(want string) {
	r.t.Helper()
	var values []string
	for _, row := range r.memory.Rows(table) {
		values = append(values, row.Values["N"])
	}
	r.equal(strings.Join(values, " "), want)
}

func (r *rig) ok(p reply) reply {
	r.t.Helper()
	if p.err != nil || p.status != http.StatusOK {
		r.t.Fatalf("got %d %s (%v), want 200", p.status, p.text, p.err)
	}
	return p
}

// refused checks an answer's status, and its code unless that is empty.
func (r *rig) refused(p reply, status int, code string) {
	r.t.Helper()
	if p.status != status || code != "" && p.fields["code"] != code {
		r.t.Fatalf("got %d %s (%v), want %d %s", p.status, p.text, p.err, status, code)
	}
}

func (r *rig) equal(got, want any) {
	r.t.Helper()
	if !reflect.DeepEqual(got, want) {
		r.t.Fatalf("got %#v, want %#v", got, want)
	}
}
