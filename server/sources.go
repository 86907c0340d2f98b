package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/server/internal/source"
	"github.com/sluice/sluice/server/internal/source/files"
	"github.com/sluice/sluice/server/internal/source/kafka"
	"github.com/sluice/sluice/server/internal/source/postgres"
	"github.com/sluice/sluice/server/internal/source/singerviews"
)

// sourceKinds registers every kind of source.
var sourceKinds = []source.Kind{files.Kind, kafka.Kind, postgres.Kind, singerviews.Kind}

// startSources starts the configured sources, and has every status say how they are doing.
func (s *Server) startSources(ctx context.Context) error {
	options := source.Options{Gateway: s.front, Warehouse: s.db, Instance: s.instance(), Logger: s.options.Logger}
	if s.node != nil {
		options.Own = s.node.Own
		options.AskOwner = s.node.AskOwner
	}
	s.sources = source.NewRunner(options, sourceKinds...)
	s.onClose(always(s.sources.Close))
	if s.node != nil {
		s.node.AnswerAsOwner(s.sources.Answer)
	}
	s.sent = files.NewSent(options, options.Warehouse, s.sources.Config, s.gateway.Lags)
	s.front = s.sources.Gateway()
	return s.sources.Apply(ctx, s.settings, func(func()) error { return nil }) // There are no old sources to stop.
}

// instance is the same after a restart, and differs between gateways that run at once.
func (s *Server) instance() string {
	host, _ := os.Hostname() // The other two parts go far without it.
	dir, _ := filepath.Abs(s.options.DataDir)
	sum := sha256.Sum256(fmt.Appendln(nil, host, dir, s.Addr()))
	return fmt.Sprintf("%x", sum[:10])
}
