package client

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/test/bufconn"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// selfSigned returns a certificate for gateway.test, and a pool that trusts it.
func selfSigned(t *testing.T, name string) ([]tls.Certificate, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"gateway.test"},
		NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(leaf)
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, pool
}

// tlsScript is a script behind TLS, whose demands the test can change.
type tlsScript struct {
	*script
	roots      *x509.CertPool
	listener   *bufconn.Listener
	clientCAs  atomic.Pointer[x509.CertPool] // nil asks for no certificate
	connection atomic.Pointer[net.Conn]      // the latest
}

func scriptedTLS(t *testing.T, test func(*testing.T, *tlsScript)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		own, roots := selfSigned(t, "gateway")
		s := &tlsScript{script: &script{t: t, calls: make(chan *scriptedCall, 100)}, roots: roots, listener: bufconn.Listen(1 << 20)}
		server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			config := &tls.Config{Certificates: own, ClientCAs: s.clientCAs.Load()}
			if config.ClientCAs != nil {
				config.ClientAuth = tls.RequireAndVerifyClientCert
			}
			return config, nil
		}})))
		sluicev1.RegisterIngestServiceServer(server, s)
		go func() { _ = server.Serve(s.listener) }()
		defer server.Stop()
		test(t, s)
	})
}

func (s *tlsScript) connect(config *tls.Config) {
	c, err := dial("https://gateway.test", Options{TLS: config}, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := s.listener.DialContext(ctx)
		s.connection.Store(&conn)
		return conn, err
	}))
	must(s.t, err)
	s.client = c
	s.t.Cleanup(func() { _ = c.Close() })
}

// demand cuts the connection, and admits only what clientCAs vouch for from now on.
func (s *tlsScript) demand(clientCAs *x509.CertPool) {
	s.clientCAs.Store(clientCAs)
	_ = (*s.connection.Load()).Close()
}

func TestOpenEndsAtOnceOverACertificate(t *testing.T) {
	scriptedTLS(t, func(t *testing.T, s *tlsScript) {
		device, devices := selfSigned(t, "device")
		stranger, strangers := selfSigned(t, "stranger")
		s.clientCAs.Store(devices)
		for want, config := range map[error]*tls.Config{
			errNoCertificate:      {RootCAs: s.roots},
			errCertificateRefused: {RootCAs: s.roots, Certificates: stranger},
			errGatewayUntrusted:   {RootCAs: strangers, Certificates: device},
		} {
			s.connect(config)
			_, err := s.client.Open(t.Context(), "payments", ProducerOptions{
				RetryFor: time.Second, OnRetry: func(err error, _ time.Duration) { t.Errorf("retried after %v", err) },
			})
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	})
}

func TestAnOpenProducerWithNoCertificateStopsOnceOneIsDemanded(t *testing.T) {
	scriptedTLS(t, func(t *testing.T, s *tlsScript) {
		s.connect(&tls.Config{RootCAs: s.roots})
		p, _ := s.open(ProducerOptions{})
		sendBatches(t, p, "a")
		s.demand(s.roots)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := p.Flush(ctx); !errors.Is(err, errNoCertificate) || ctx.Err() != nil {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAnOpenProducerKeepsItsRowsWhileItsCertificateIsRefused(t *testing.T) {
	scriptedTLS(t, func(t *testing.T, s *tlsScript) {
		device, devices := selfSigned(t, "device")
		s.connect(&tls.Config{RootCAs: s.roots, Certificates: device})
		p, _ := s.open(ProducerOptions{})
		sendBatches(t, p, "a")
		s.demand(s.roots)
		s.expectNoCall()
		s.clientCAs.Store(devices)
		s.accept(&sluicev1.ProducerStatus{}).expect(1, "a")
	})
}

// hungUp is a connection whose server has sent an alert and gone.
type hungUp struct{ net.Conn }

func (hungUp) Write([]byte) (int, error) { return 0, syscall.EPIPE }
func (hungUp) Read([]byte) (int, error) {
	return 0, &net.OpError{Op: "remote error", Err: tls.AlertError(116)}
}

func TestABrokenPipeDoesNotHideTheAlertBehindIt(t *testing.T) {
	_, err := (&alertingConn{Conn: hungUp{}}).Write([]byte("preface"))
	if got := new(Client).explainHandshake(err.Error()); !errors.Is(got, errNoCertificate) {
		t.Fatalf("got %v from %v", got, err)
	}
}
