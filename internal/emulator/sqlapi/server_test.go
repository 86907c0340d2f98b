package sqlapi

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
)

// echo is an engine whose SQL is how long to take. It returns its binds.
type echo struct{ finished atomic.Int64 }

func (*echo) Login(*Session, map[string]string) error { return nil }

func (e *echo) Execute(ctx context.Context, _ *Session, r Request) (*Result, error) {
	delay, err := time.ParseDuration(r.SQL)
	if err != nil {
		panic(err)
	}
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	e.finished.Add(1)
	result := &Result{Type: Select, Rows: [][]any{nil}}
	for _, b := range r.Binds[0] {
		result.Columns, result.Rows[0] = append(result.Columns, sqlvalue.Column{Type: b.Type}), append(result.Rows[0], b.Value)
	}
	return result, nil
}

type reply struct {
	Success bool
	Code    string
	Data    struct {
		Token, MasterToken, SessionToken, QueryID, GetResultURL string
		Rowset                                                  [][]string
	}
}

type driver struct {
	t             *testing.T
	server        *Server
	engine        *echo
	token, master string
}

// inSession runs a test on a fake clock, logged in as the named client.
func inSession(t *testing.T, client string, test func(*driver)) {
	synctest.Test(t, func(t *testing.T) {
		account := credentials.NewAccount("org-test", credentials.User{Name: "ME", DefaultRole: "SYSADMIN"})
		account.PutToken(credentials.Token{Kind: credentials.OAuth, Secret: "secret", User: "ME"})
		d := &driver{t: t, engine: new(echo)}
		d.server = New(Options{Engine: d.engine, Account: account})
		defer d.server.Close()
		login := d.login("", loginData{Account: "org-test", Authenticator: "OAUTH", Token: "secret", Client: client})
		d.token, d.master = login.Data.Token, login.Data.MasterToken
		test(d)
	})
}

func (d *driver) login(query string, data loginData) reply {
	return d.call(d.t.Context(), http.MethodPost, "/session/v1/login-request"+query, object{"data": data})
}

// call sends its body gzipped, as the Python connector does.
func (d *driver) call(ctx context.Context, method, target string, body any) (r reply) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	if json.NewEncoder(zipper).Encode(body) != nil || zipper.Close() != nil {
		d.t.Fatal("the body cannot be encoded")
	}
	request, recorder := httptest.NewRequestWithContext(ctx, method, target, &packed), httptest.NewRecorder()
	request.Header.Set("Content-Encoding", "gzip")
	request.Header.Set("Authorization", `Snowflake Token="`+d.token+`"`)
	d.server.ServeHTTP(recorder, request)
	if err := json.Unmarshal(recorder.Body.Bytes(), &r); err != nil || recorder.Code != http.StatusOK {
		d.t.Fatalf("%s: status %d: %v", target, recorder.Code, err)
	}
	return r
}

func (d *driver) post(target string, body any) reply {
	return d.call(d.t.Context(), http.MethodPost, target, body)
}

const queryPath = "/queries/v1/query-request?requestId="

func (d *driver) expect(what string, r reply, code string) {
	d.t.Helper()
	if r.Code != code || r.Success != (code == "" || code == codeInProgress) {
		d.t.Errorf("%s: success %t with code %q, want code %q", what, r.Success, r.Code, code)
	}
}

func TestARetriedRequestRunsOnceEvenIfItsFirstCallerLeft(t *testing.T) {
	inSession(t, "Go", func(d *driver) {
		ctx, cancel := context.WithTimeout(d.t.Context(), time.Second)
		defer cancel()
		left := d.call(ctx, http.MethodPost, queryPath+"a", queryBody{SQL: "10s"})
		during, after := d.post(queryPath+"a", queryBody{SQL: "10s"}), d.post(queryPath+"a", queryBody{SQL: "10s"})
		d.expect("the retry", during, "")
		if n := d.engine.finished.Load(); n != 1 || during.Data.QueryID != left.Data.QueryID || after.Data.QueryID != left.Data.QueryID {
			t.Errorf("it ran %d times, as %s, %s and %s", n, left.Data.QueryID, during.Data.QueryID, after.Data.QueryID)
		}
	})
}

func TestASlowStatementCanBePolledOrAborted(t *testing.T) {
	inSession(t, "Go", func(d *driver) {
		slow := d.post(queryPath+"a", queryBody{SQL: "1m"})
		d.expect("a slow statement", slow, codeInProgress)
		d.expect("its result", d.call(d.t.Context(), http.MethodGet, slow.Data.GetResultURL, nil), "")

		slow = d.post(queryPath+"b", queryBody{SQL: "1h"})
		d.expect("the abort", d.post("/queries/v1/abort-request", object{"requestId": "b"}), "")
		d.expect("its result", d.call(d.t.Context(), http.MethodGet, slow.Data.GetResultURL, nil), "000604")
		d.expect("an engine's panic", d.post(queryPath+"c", queryBody{SQL: "no duration"}), "000603")
	})
}

func TestTokensAreRenewedUntilTheSessionEnds(t *testing.T) {
	inSession(t, "Go", func(d *driver) {
		time.Sleep(tokenLife)
		d.expect("an old token", d.post("/session/heartbeat", nil), codeTokenExpired)
		d.expect("renewal without the master token", d.post("/session/token-request", nil), codeMasterExpired)
		d.token = d.master
		d.token = d.post("/session/token-request", nil).Data.SessionToken
		d.expect("the new token", d.post(queryPath+"a", queryBody{SQL: "0s"}), "")
		time.Sleep(masterTokenLife)
		d.expect("an idle session", d.post("/session/heartbeat", nil), codeMasterExpired)
	})
	inSession(t, "Go", func(d *driver) {
		d.expect("logging out", d.post("/session?delete=true", nil), "")
		d.expect("a closed session", d.post(queryPath+"a", queryBody{SQL: "0s"}), codeMasterExpired)
	})
}

func TestLoginNeedsTheAccountACredentialAndAGrantedRole(t *testing.T) {
	inSession(t, "Go", func(d *driver) {
		d.expect("another account", d.login("", loginData{Account: "other", Authenticator: "OAUTH", Token: "secret"}), codeBadLogin)
		d.expect("a password", d.login("", loginData{Account: "org-test"}), codeBadLogin)
		d.expect("a wrong token", d.login("", loginData{Account: "org-test", Authenticator: "OAUTH", Token: "x"}), credentials.CodeInvalidOAuth)
		d.expect("another role", d.login("?roleName=boss", loginData{Account: "org-test", Authenticator: "OAUTH", Token: "secret"}), credentials.CodeRoleRefused)
	})
}

func TestValuesCrossTheWireAsEachDriverReadsThem(t *testing.T) {
	bindings := map[string]binding{
		"1": {"FIXED", "-1.50"}, "2": {"BOOLEAN", "true"}, "3": {"BINARY", "00ff"}, "4": {"DATE", "-86400000"},
		"5": {"TIME", "3600000001000"}, "6": {"TIMESTAMP_TZ", "1000000000 1770"}, "7": {"TIMESTAMP_NTZ", "-1250000000"},
	}
	const common = "-1.50, 1, 00FF, -1, 3600.000001000, 1.000000000 1770, "
	for client, want := range map[string]string{"Go": common + "-2.750000000", "PythonConnector": common + "-1.250000000"} {
		inSession(t, client, func(d *driver) {
			if got := strings.Join(d.post(queryPath+"a", queryBody{SQL: "0s", Bindings: bindings}).Data.Rowset[0], ", "); got != want {
				t.Errorf("%s: got %s, want %s", client, got, want)
			}
			d.expect("a bad bind", d.post(queryPath+"b", queryBody{SQL: "0s", Bindings: map[string]binding{"1": {"DATE", "soon"}}}), "002049")
		})
	}
}
