package server

import (
	"context"
	"fmt"
	"net"

	"github.com/sluice/sluice/internal/auth"
)

// checkExposure keeps a gateway off the network until somebody has decided who may use it.
func (s *Server) checkExposure(address *net.TCPAddr) error {
	switch settings := s.settings.Auth; {
	case address.IP.IsLoopback():
	case settings == nil:
		return fmt.Errorf("listen on %s: without an auth section anyone who can reach the port could write; "+
			"listen on loopback, configure auth, or set auth: none", s.options.Listen)
	case settings.None && (s.settings.TLS == nil || s.settings.TLS.ClientCAFile == ""):
		s.options.Logger.Warn("auth is none: anyone who can reach the port may write, read and administer")
	case s.settings.TLS == nil:
		s.options.Logger.Warn("there is no tls section: credentials and rows are unencrypted, unless a proxy in front encrypts them")
	}
	return nil
}

func (s *Server) startAuth(context.Context) (err error) {
	loopback := s.listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if s.authority, err = auth.New(s.settings, auth.Options{Loopback: loopback, Logger: s.options.Logger}); err != nil {
		return err
	}
	s.onClose(always(s.authority.Close))
	return nil
}
