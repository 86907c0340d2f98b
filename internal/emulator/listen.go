package emulator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
)

// hostCount is the account host, the ingest host and the one that ingest can move to.
const hostCount = 3

var defaultAddress = netip.MustParseAddrPort("127.0.0.1:0")

// listeners holds the account host's socket, then those of the ingest hosts.
type listeners []net.Listener

func (ls listeners) addresses() []string {
	addresses := make([]string, len(ls))
	for i, l := range ls {
		addresses[i] = l.Addr().String()
	}
	return addresses
}

func (ls listeners) close() {
	for _, l := range ls {
		_ = l.Close() // Nothing was served on it.
	}
}

// listen binds every host, each on its port of the last run where it can, and
// remembers the ports for the next. After an error the caller closes what it returns.
func listen(ctx context.Context, address string, f *folder, log *slog.Logger) (listeners, error) {
	last, err := rememberedAddresses(f)
	if err != nil {
		return nil, err
	}
	asked := netip.AddrPortFrom(last[0].Addr(), 0)
	if address != "" {
		if asked, err = parseLoopback(address); err != nil {
			return nil, err
		}
	}
	bind := func(port uint16) (net.Listener, error) {
		return new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(asked.Addr(), port).String())
	}

	var ls listeners
	for i, previous := range last {
		var l net.Listener
		if i == 0 && asked.Port() != 0 {
			l, err = bind(asked.Port())
		} else if l, err = bind(previous.Port()); err != nil && previous.Port() != 0 {
			log.Warn("emulator's last port is taken, so it moves to another; restart its clients", "port", previous.Port())
			l, err = bind(0)
		}
		if err != nil {
			return ls, fmt.Errorf("%w; free that address or choose another", err)
		}
		ls = append(ls, l)
	}
	return ls, f.replace(addressFile, []byte(strings.Join(ls.addresses(), "\n")+"\n"))
}

// rememberedAddresses gives defaultAddress for a host of which nothing usable is known.
func rememberedAddresses(f *folder) ([hostCount]netip.AddrPort, error) {
	var addresses [hostCount]netip.AddrPort
	text, err := os.ReadFile(f.path(addressFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return addresses, err
	}
	lines := append(strings.Fields(string(text)), make([]string, hostCount)...)
	for i := range addresses {
		if addresses[i], err = parseLoopback(lines[i]); err != nil {
			addresses[i] = defaultAddress
		}
	}
	return addresses, nil
}

func parseLoopback(address string) (netip.AddrPort, error) {
	numeric := address
	if port, ok := strings.CutPrefix(address, "localhost:"); ok {
		numeric = "127.0.0.1:" + port
	}
	parsed, err := netip.ParseAddrPort(numeric)
	if err != nil || !parsed.Addr().IsLoopback() {
		return parsed, fmt.Errorf("cannot listen on %q: the emulator has no TLS, so it needs a loopback address and port, such as 127.0.0.1:8471", address)
	}
	return parsed, nil
}
