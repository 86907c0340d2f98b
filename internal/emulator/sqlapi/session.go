package sqlapi

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/emulator/credentials"
)

const (
	tokenLife       = time.Hour
	masterTokenLife = 4 * time.Hour

	codeBadLogin      = "390100"
	codeTokenExpired  = "390112"
	codeMasterExpired = "390114"
	codeBadRequest    = "390400"
)

// session is a login. Its token is its master token, a dot and a random part,
// so either finds it in Server.sessions.
type session struct {
	id     int64
	master string
	// goDriver is set for gosnowflake, which reads times before 1970 its own way.
	goDriver bool

	turn  sync.Mutex // held while a statement runs; guards state
	state Session

	// Guarded by Server.mu.
	token  string
	issued time.Time
	runs   []*run // oldest first
}

var authenticators = map[string]credentials.Kind{
	"SNOWFLAKE_JWT": credentials.KeyPair, "OAUTH": credentials.OAuth, "PROGRAMMATIC_ACCESS_TOKEN": credentials.PAT,
}

type loginData struct {
	Account       string         `json:"ACCOUNT_NAME"`
	Authenticator string         `json:"AUTHENTICATOR"`
	Token         string         `json:"TOKEN"`
	Client        string         `json:"CLIENT_APP_ID"`
	Parameters    map[string]any `json:"SESSION_PARAMETERS"`
}

func (s *Server) login(r *http.Request) answer {
	var body struct{ Data loginData }
	if refusal := decode(r, &body); refusal != nil {
		return refusal
	}
	query := r.URL.Query()
	id, err := s.identify(body.Data, query.Get("roleName"))
	if refused, ok := errors.AsType[*credentials.Error](err); ok {
		return failure(refused.Code, refused.Message, nil)
	}
	_, err = s.opts.Account.Assume(id, "PUBLIC")
	state := Session{
		User: id.User, Role: id.Role, RoleFixed: err != nil, Zone: time.UTC,
		Warehouse: credentials.Fold(query.Get("warehouse")),
		Database:  credentials.Fold(query.Get("databaseName")),
		Schema:    credentials.Fold(query.Get("schemaName")),
	}
	parameters := map[string]string{}
	for name, value := range body.Data.Parameters {
		parameters[strings.ToUpper(name)] = fmt.Sprint(value)
	}
	if err := s.opts.Engine.Login(&state, parameters); err != nil {
		return failure(codeBadRequest, err.Error(), nil)
	}
	return s.open(&session{master: rand.Text(), goDriver: body.Data.Client == "Go", state: state})
}

// identify returns only *credentials.Error.
func (s *Server) identify(login loginData, role string) (credentials.Identity, error) {
	kind, known := authenticators[strings.ToUpper(login.Authenticator)]
	if !known || !strings.EqualFold(login.Account, s.opts.Account.Name()) {
		return credentials.Identity{}, &credentials.Error{Code: codeBadLogin, Message: fmt.Sprintf(
			"Incorrect account or credential. Log in to %s with a key pair, a programmatic access token or OAuth.", s.opts.Account.Name())}
	}
	id, err := s.opts.Account.Verify(kind, login.Token, s.opts.Now())
	if err != nil {
		return id, err
	}
	return s.opts.Account.Assume(id, role)
}

func (s *Server) open(sess *session) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return sessionGone()
	}
	for _, old := range s.sessions {
		if s.age(old) >= masterTokenLife {
			s.end(old)
		}
	}
	s.lastID++
	sess.id, s.sessions[sess.master] = s.lastID, sess
	s.issueToken(sess)
	state := sess.state
	return success(object{
		"token": sess.token, "masterToken": sess.master, "sessionId": sess.id,
		"validityInSeconds": tokenLife.Seconds(), "masterValidityInSeconds": masterTokenLife.Seconds(),
		"parameters": state.parameters(),
		"sessionInfo": object{
			"databaseName": orNull(state.Database), "schemaName": orNull(state.Schema),
			"warehouseName": orNull(state.Warehouse), "roleName": state.Role,
		},
	})
}

func (s Session) parameters() []object {
	return []object{
		{"name": "TIMEZONE", "value": s.Zone.String()},
		{"name": "AUTOCOMMIT", "value": true},
		{"name": "CLIENT_STAGE_ARRAY_BINDING_THRESHOLD", "value": 0}, // Binds never go through a stage.
		{"name": "CLIENT_TELEMETRY_ENABLED", "value": false},
	}
}

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

func (s *Server) age(sess *session) time.Duration { return s.opts.Now().Sub(sess.issued) }

func (s *Server) issueToken(sess *session) {
	sess.token, sess.issued = sess.master+"."+rand.Text(), s.opts.Now()
}

// end forgets a session and cancels its statements. The caller holds s.mu.
func (s *Server) end(sess *session) {
	delete(s.sessions, sess.master)
	for _, r := range sess.runs {
		r.cancel()
	}
}

func sessionGone() answer {
	return failure(codeMasterExpired, "Authentication token has expired. The user must authenticate again.", nil)
}

// find returns the live session that a request's token belongs to, and the
// token. The caller holds s.mu.
func (s *Server) find(r *http.Request) (*session, string) {
	token := strings.Trim(strings.TrimPrefix(r.Header.Get("Authorization"), "Snowflake Token="), `"`)
	master, _, _ := strings.Cut(token, ".")
	if sess := s.sessions[master]; sess != nil && s.age(sess) < masterTokenLife {
		return sess, token
	}
	return nil, token
}

func (s *Server) inSession(serve func(*session, *http.Request) answer) func(*http.Request) answer {
	return func(r *http.Request) answer {
		s.mu.Lock()
		sess, token := s.find(r)
		valid := sess != nil && token == sess.token && s.age(sess) < tokenLife
		s.mu.Unlock()
		switch {
		case sess == nil:
			return sessionGone()
		case !valid:
			return failure(codeTokenExpired, "Your session has expired. Please login again.", nil)
		}
		return serve(sess, r)
	}
}

func (s *Server) renew(r *http.Request) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	sess, token := s.find(r)
	if sess == nil || token != sess.master {
		return sessionGone()
	}
	s.issueToken(sess)
	return success(object{
		"sessionToken": sess.token, "masterToken": sess.master, "sessionId": sess.id,
		"validityInSecondsST": tokenLife.Seconds(), "validityInSecondsMT": masterTokenLife.Seconds(),
	})
}

func (s *Server) logout(sess *session, r *http.Request) answer {
	if r.URL.Query().Get("delete") == "true" {
		s.mu.Lock()
		s.end(sess)
		s.mu.Unlock()
	}
	return success(nil)
}
