package server

import (
	"log/slog"
	"net"
	"testing"

	"github.com/sluice/sluice/internal/config"
)

func TestLeavingLoopbackTakesADecisionOnAuth(t *testing.T) {
	for _, settings := range []*config.Auth{nil, {None: true}, {KeysFile: "keys.json"}} {
		s := &Server{options: Options{Logger: slog.New(slog.DiscardHandler)}, settings: &config.Config{Auth: settings}}
		for ip, loopback := range map[string]bool{"127.0.0.1": true, "::1": true, "": false, "0.0.0.0": false, "::": false, "192.0.2.1": false} {
			err := s.checkExposure(&net.TCPAddr{IP: net.ParseIP(ip)})
			if refused := err != nil; refused != (settings == nil && !loopback) {
				t.Errorf("%q under %+v: %v", ip, settings, err)
			}
		}
	}
}
