package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
)

var (
	errNoCertificate      = errors.New("sluice: the gateway demands a client certificate, and none was given; give one that its tls.client_ca_file signed")
	errCertificateRefused = errors.New("sluice: the gateway refused the client certificate; give a current one that its tls.client_ca_file signed")
	errGatewayUntrusted   = errors.New("sluice: the gateway's certificate is not trusted; trust its authority, and use a host name it lists")

	// gRPC keeps only the text of a connection's failure.
	certificateAlert = regexp.MustCompile(`remote error: tls: [a-z ]*certificate`)
)

// explainHandshake returns nil unless a call failed over a certificate.
func (c *Client) explainHandshake(message string) error {
	if _, reason, ok := strings.Cut(message, "tls: failed to verify certificate: "); ok {
		return fmt.Errorf("%w (%s)", errGatewayUntrusted, strings.TrimSuffix(reason, `"`))
	}
	switch {
	case !certificateAlert.MatchString(message):
		return nil
	case c.hasCertificate:
		return errCertificateRefused
	}
	return errNoCertificate
}

// mayBeRenewed reports a failure that only a new certificate will mend.
func mayBeRenewed(err error) bool {
	return errors.Is(err, errCertificateRefused) || errors.Is(err, errGatewayUntrusted)
}

// alertingTLS makes sure that a server's refusal of the client is heard. In TLS
// 1.3 that comes after the handshake, and races with the client's first writes,
// which would report only a broken pipe.
type alertingTLS struct {
	credentials.TransportCredentials
}

func (a alertingTLS) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := a.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		return nil, nil, err
	}
	return &alertingConn{Conn: conn}, info, nil
}

func (a alertingTLS) Clone() credentials.TransportCredentials {
	return alertingTLS{a.TransportCredentials.Clone()}
}

type alertingConn struct {
	net.Conn
	admitted atomic.Bool // the server has sent data
}

func (c *alertingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.admitted.Store(true)
	}
	return n, err
}

func (c *alertingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && !c.admitted.Load() {
		// The connection is lost, so this neither waits nor takes anything of use.
		if _, alert := c.Conn.Read(make([]byte, 1)); alert != nil && certificateAlert.MatchString(alert.Error()) {
			return n, alert
		}
	}
	return n, err
}
