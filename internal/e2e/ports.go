package e2e

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// The system hands out no port in this range unasked, so none is taken from a
// process that is slow to start, or is restarting.
const firstPort, lastPort = 20000, 32000

// reservePorts returns loopback ports that are the test's until it ends. Holding
// the UDP port of the same number keeps other test processes off each.
func reservePorts(t testing.TB, count int) (ports []string) {
	t.Helper()
	for attempts := 0; len(ports) < count; attempts++ {
		port := strconv.Itoa(firstPort + rand.IntN(lastPort-firstPort))
		claim, err := net.ListenPacket("udp", "127.0.0.1:"+port)
		var listener net.Listener
		if err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			listener, err = net.Listen("tcp", "127.0.0.1:"+port)
		}
		if err == nil && listener.Close() == nil {
			ports = append(ports, port)
		} else if attempts > 100 {
			t.Fatalf("find a free port: %v", err)
		}
	}
	return ports
}
