package api

import (
	"net"
	"runtime"
	"sync/atomic"
)

const (
	// crowd is the number of connections whose HTTP/2 windows may all fill at once.
	crowd = maxBufferedWaiters
	// bulkReadBytes is the size of a read that tells of a large body.
	bulkReadBytes = 4 << 10
)

// Listener wraps a TCP listener, below any TLS, so that a crowd of connections
// cannot fill memory before their requests have asked the budget.
//
// net/http reads an HTTP/2 connection on two goroutines that hand over to each
// other, and so keep the processor until the whole window is in the heap. With
// thousands of connections ahead of it in the run queue, a handler would get to
// refuse its request only after all of them had done that. So in a crowd, a
// connection yields between large reads.
func Listener(l net.Listener) net.Listener { return &fairListener{Listener: l} }

type fairListener struct {
	net.Listener
	open atomic.Int64
}

func (l *fairListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	tcp, ok := conn.(*net.TCPConn)
	if err != nil || !ok {
		return conn, err
	}
	l.open.Add(1)
	return &fairConn{TCPConn: tcp, listener: l}, nil
}

type fairConn struct {
	*net.TCPConn
	listener *fairListener
	closed   atomic.Bool
}

func (c *fairConn) Read(p []byte) (int, error) {
	if len(p) > bulkReadBytes && c.listener.open.Load() > crowd {
		runtime.Gosched()
	}
	return c.TCPConn.Read(p)
}

func (c *fairConn) Close() error {
	if !c.closed.Swap(true) {
		c.listener.open.Add(-1)
	}
	return c.TCPConn.Close()
}
