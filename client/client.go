// Package client sends rows to a Sluice gateway, exactly once.
//
// A [Producer] gathers rows into numbered batches and pipelines them over one
// gRPC stream. It keeps each batch until the gateway has made it durable, and
// after any passing failure it reconnects and resends the batch unchanged, which
// the gateway recognises. Its memory is bounded: sends block while it is full.
//
// Rows are safe once [Producer.Flush] or [Producer.Close] has returned nil. To
// survive a crash of your own process too, give the producer a lasting name,
// send rows with [Producer.SendAt], and at each start go on from the offset
// token in [Producer.Status].
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Options configures a Client. The zero value is fine.
type Options struct {
	// TLS is used for an https URL. Nil trusts the system's roots.
	TLS *tls.Config
	// Token returns the API key or token to present. It is called at every
	// connection, and again if the gateway refuses what it returned, so it
	// should renew a token that is about to expire.
	Token func(context.Context) (string, error)
}

// Client is a connection to a gateway, shared by any number of producers. It is
// safe for concurrent use.
type Client struct {
	conn    *grpc.ClientConn
	service sluicev1.IngestServiceClient
	token   func(context.Context) (string, error)

	hasCertificate bool

	// closed ends every producer.
	closed context.Context
	close  context.CancelCauseFunc
}

// New returns a client of the gateway at a URL such as http://127.0.0.1:8470 or
// https://sluice.example.com. It connects when first used.
func New(gatewayURL string, o Options) (*Client, error) { return dial(gatewayURL, o) }

func dial(gatewayURL string, o Options, extra ...grpc.DialOption) (*Client, error) {
	address, secure, err := parseURL(gatewayURL)
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if secure {
		transport = alertingTLS{credentials.NewTLS(o.TLS)}
	} else if o.TLS != nil {
		return nil, errors.New("sluice: Options.TLS is set, so the URL must start with https")
	}
	conn, err := grpc.NewClient("passthrough:///"+address, append(extra,
		grpc.WithTransportCredentials(transport),
		grpc.WithUserAgent("sluice-go"),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: minBackoff, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxBackoff},
			MinConnectTimeout: 20 * time.Second,
		}),
	)...)
	if err != nil {
		return nil, fmt.Errorf("sluice: %w", err)
	}
	c := &Client{conn: conn, service: sluicev1.NewIngestServiceClient(conn), token: o.Token}
	c.hasCertificate = o.TLS != nil && (len(o.TLS.Certificates) > 0 || o.TLS.GetClientCertificate != nil)
	c.closed, c.close = context.WithCancelCause(context.Background())
	return c, nil
}

// parseURL does not quote the URL in its error, since it may hold a password.
func parseURL(text string) (address string, secure bool, err error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" {
		return "", false, errors.New("sluice: the gateway's URL must be http://HOST[:PORT] or https://HOST[:PORT], and no more")
	}
	secure = u.Scheme == "https"
	port := u.Port()
	switch {
	case port != "":
	case secure:
		port = "443"
	default:
		port = "80"
	}
	return net.JoinHostPort(u.Hostname(), port), secure, nil
}

// Close drops the connection. Close producers first: any still open fail with
// ErrClosed, and the outcome of their unanswered batches is unknown.
func (c *Client) Close() error {
	if c.closed.Err() != nil {
		return nil
	}
	c.close(ErrClosed)
	return c.conn.Close()
}
