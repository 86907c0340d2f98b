package api

import (
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/proto/sluice/v1/sluicev1connect"
)

// Permission is what a route asks of its caller.
type Permission uint8

// The zero Permission is not valid, so a route cannot be public by omission.
const (
	Public Permission = iota + 1
	Write
	Read
	Admin
)

// Access is what a request is about to do. Names are as the caller wrote them,
// and empty where there is none or it is not known yet.
type Access struct {
	Permission       Permission
	Stream, Producer string
}

// Check decides whether r may go on, and names its principal. It runs before
// the body is read. An RPC carries its names in its message, so it is checked a
// second time, with them, before it takes effect. To refuse, return an error
// that wraps ErrUnauthenticated or ErrForbidden, or an *ingest.Error.
type Check func(r *http.Request, access Access) (principal string, err error)

// A handler that returns an error has written nothing.
type handler func(w http.ResponseWriter, r *http.Request, principal string) error

type route struct {
	method     string // empty for an RPC, whose protocol decides
	path       string
	permission Permission
	handle     handler
	// watched marks a handler that guards against a stalled body by itself.
	watched bool
}

// routes is the one table of everything the port answers.
func (a *API) routes(metrics http.Handler) []route {
	const (
		get, post = http.MethodGet, http.MethodPost
		stream    = "/v1/streams/{stream}"
		admin     = "/v1/admin/streams/{stream}"
	)
	rpc := a.newRPCHandlers()
	table := []route{
		{method: post, path: stream + "/rows", permission: Write, handle: a.postRows, watched: true},
		{method: get, path: "/v1/streams", permission: Read, handle: a.listStreams},
		{method: get, path: stream, permission: Read, handle: a.getStream},
		// A producer needs its own status in order to resume.
		{method: get, path: stream + "/producers/{producer}", permission: Write, handle: a.getProducer},
		{method: get, path: "/healthz", permission: Public, handle: getHealth},
		{method: get, path: "/readyz", permission: Public, handle: a.getReady},

		{method: post, path: admin + "/pause", permission: Admin, handle: a.hold(Gateway.Pause)},
		{method: post, path: admin + "/resume", permission: Admin, handle: a.hold(Gateway.Resume)},
		{method: http.MethodDelete, path: admin + "/producers/{producer}", permission: Admin, handle: a.resetProducer},
		{method: post, path: admin + "/channels/{channel}/resolve", permission: Admin, handle: a.resolveChannel},
		{method: get, path: admin + "/dead-letters", permission: Admin, handle: a.listLetters},
		{method: get, path: admin + "/dead-letters/groups", permission: Admin, handle: a.groupLetters},
		{method: post, path: admin + "/dead-letters/replay", permission: Admin, handle: a.settleLetters(Gateway.Replay)},
		{method: post, path: admin + "/dead-letters/purge", permission: Admin, handle: a.settleLetters(Gateway.Purge)},

		{path: sluicev1connect.IngestServiceAppendProcedure, permission: Write, handle: a.divert(rpc.ingest), watched: true},
		{path: sluicev1connect.IngestServiceStreamProcedure, permission: Write, handle: a.divert(rpc.ingest), watched: true},
		{path: sluicev1connect.IngestServiceGetProducerProcedure, permission: Write, handle: withRequest(rpc.ingest)},
		{path: sluicev1connect.IngestServiceGetStreamProcedure, permission: Read, handle: withRequest(rpc.ingest)},
		{path: "/grpc.health.v1.Health/", permission: Public, handle: plain(rpc.health)},
		{path: "/grpc.reflection.v1.ServerReflection/", permission: Public, handle: plain(rpc.reflection)},
		{path: "/grpc.reflection.v1alpha.ServerReflection/", permission: Public, handle: plain(rpc.reflectionAlpha)},
	}
	if metrics != nil {
		table = append(table, route{method: get, path: "/metrics", permission: Read, handle: plain(metrics)})
	}
	return table
}

func plain(h http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request, _ string) error {
		h.ServeHTTP(w, r)
		return nil
	}
}

// newMux serves table, and refuses other paths and methods in the API's own form.
func (a *API) newMux(table []route) *http.ServeMux {
	mux := http.NewServeMux()
	allowed := map[string][]string{}
	for _, rt := range table {
		mux.Handle(strings.TrimSpace(rt.method+" "+rt.path), a.serve(rt))
		if rt.method != "" {
			allowed[rt.path] = append(allowed[rt.path], rt.method)
		}
	}
	for path, methods := range allowed {
		allow := strings.Join(methods, ", ")
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", allow)
			a.refuseHTTP(w, r, refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", allow))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if isEnveloped(r) {
			a.refuseRPC(w, r, refuse(http.StatusNotImplemented, "unknown_route", "no such method; the service is %s", sluicev1connect.IngestServiceName))
			return
		}
		a.refuseHTTP(w, r, refuse(http.StatusNotFound, "unknown_route", "no such route; rows go to POST /v1/streams/{stream}/rows"))
	})
	return mux
}

func (a *API) serve(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !rt.watched && r.ContentLength != 0 {
			setReadDeadline(w, stallTimeout)
		}
		principal, err := a.authorize(r, Access{
			Permission: rt.permission,
			Stream:     r.PathValue("stream"),
			Producer:   producerOf(r),
		})
		if err == nil {
			err = rt.handle(w, r, principal)
		}
		switch {
		case err == nil:
		case rt.method == "":
			a.refuseRPC(w, r, err)
		default:
			a.refuseHTTP(w, r, err)
		}
	}
}

// authorize is the one gate in front of every route.
func (a *API) authorize(r *http.Request, access Access) (principal string, err error) {
	if a.check == nil || access.Permission == Public {
		return "", nil
	}
	return a.check(r, access)
}

func producerOf(r *http.Request) string {
	if name := r.PathValue("producer"); name != "" {
		return name
	}
	return header(r, "Sluice-Producer")
}

// header is Header.Get for a name already in canonical form.
func header(r *http.Request, canonical string) string {
	if values := r.Header[canonical]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func setReadDeadline(w http.ResponseWriter, after time.Duration) {
	// This fails only for a connection that is gone, or has no deadlines.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(after))
}
