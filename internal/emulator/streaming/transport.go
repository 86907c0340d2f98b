package streaming

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"testing/iotest"
)

// AccountHandler serves the streaming routes of the account host: /oauth/token and
// those under /v2/streaming/.
func (s *Server) AccountHandler() http.Handler { return s.handler(accountHost) }

// IngestHandler serves the ingest hosts, which it tells apart by the Host header.
func (s *Server) IngestHandler() http.Handler { return s.handler(ingestHost) }

func (s *Server) handler(host hostKind) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a := s.serve(host, r)
		if a.reset {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), a.header)
		w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
		w.WriteHeader(a.status)
		// A write fails only for a client that has left. After a cut body, net/http
		// sees that less was written than promised and drops the connection.
		_, _ = w.Write(a.sent())
	})
}

// RoundTrip implements http.RoundTripper in memory, on the caller's goroutine. It
// knows the host of AccountURL and the ingest hosts; no other name resolves.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.WithContext(r.Context())
	r.Host = r.URL.Host
	if r.Body == nil {
		r.Body = http.NoBody
	}
	defer func() { _ = r.Body.Close() }()
	if err := r.Context().Err(); err != nil {
		return nil, err
	}

	host := accountHost
	if s.ingestHostIndex(r.Host) >= 0 {
		host = ingestHost
	} else if r.Host != memoryAccountHost {
		return nil, &net.DNSError{Err: "no such host", Name: r.Host, IsNotFound: true}
	}
	a := s.serve(host, r)
	if a.reset {
		return nil, cmp.Or[error](r.Context().Err(), &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET})
	}

	var body io.Reader = bytes.NewReader(a.sent())
	if a.cut {
		body = io.MultiReader(body, iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	return &http.Response{
		Status:        fmt.Sprintf("%d %s", a.status, http.StatusText(a.status)),
		StatusCode:    a.status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        a.header,
		Body:          io.NopCloser(body),
		ContentLength: int64(len(a.body)),
		Request:       r,
	}, nil
}
