package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// greetingTimeout bounds a connection's start, at either end.
	greetingTimeout = 5 * time.Second
	maxIdleConns    = 128
)

var (
	errUnsent = errors.New("it cannot be reached")
	// errUnanswered leaves the outcome unknown.
	errUnanswered = errors.New("it did not answer")
)

// A peer is another node. Every call to it ends when it leaves the cluster, so
// none waits for ever on one that has frozen.
type peer struct {
	address string
	tls     *tls.Config
	ctx     context.Context
	cancel  context.CancelFunc
	idle    chan *conn
	// usage is its last answer to opUsage. Only gossip uses it.
	usage map[string]int64
}

func newPeer(ctx context.Context, m member, id *identity) *peer {
	p := &peer{address: m.Address, idle: make(chan *conn, maxIdleConns), tls: id.tlsConfig(func(key string) bool { return key == m.Key })}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p
}

func (p *peer) connect(ctx context.Context) (*conn, error) {
	select {
	case c := <-p.idle:
		return c, nil
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", p.address)
	if err != nil {
		return nil, err
	}
	c := newConn(raw, tls.Client(raw, p.tls))
	c.release = c.closeWith(p.ctx)
	stop := c.closeWith(ctx)
	if _, err = c.in.ReadByte(); !stop() || err != nil {
		c.discard()
		return nil, errors.Join(ctx.Err(), err)
	}
	return c, nil
}

// exchange returns an answer and the connection that brought it.
func (p *peer) exchange(ctx context.Context, r *request) (*conn, *answer, error) {
	c, err := p.connect(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("node %s: %w: %w", p.address, errUnsent, err)
	}
	stop := c.closeWith(ctx)
	var a *answer
	if err = c.writeRequest(*r); err == nil {
		a, err = c.readAnswer()
	}
	if !stop() || err != nil {
		c.discard()
		return nil, nil, fmt.Errorf("node %s: %w", p.address, errUnanswered)
	}
	return c, a, nil
}

// call returns an answer unless the error is the connection's.
func (p *peer) call(ctx context.Context, r *request) (*answer, error) {
	c, a, err := p.exchange(ctx, r)
	if err != nil {
		return nil, err
	}
	select {
	case p.idle <- c:
	default:
		c.discard()
	}
	return a, a.err()
}
