package api

import (
	"context"

	"github.com/sluice/sluice/server/internal/ingest"
)

// Local returns the Gateway that serves every stream from this process.
func Local(g *ingest.Gateway) Gateway { return localGateway{g} }

type localGateway struct{ *ingest.Gateway }

func (g localGateway) Open(ctx context.Context, request ingest.OpenRequest) (Session, Opened, error) {
	s, err := g.Gateway.Open(ctx, request)
	if err != nil {
		return nil, Opened{}, err
	}
	session, opened := LocalSession(s)
	return session, opened, nil
}

// LocalSession returns a session of this process as a Gateway's Open does.
func LocalSession(s *ingest.Session) (Session, Opened) {
	return localSession{s}, Opened{Generation: s.Generation, Status: s.Status, Schema: s.Schema}
}

type localSession struct{ *ingest.Session }

func (s localSession) Send(ctx context.Context, b ingest.Batch) Receipt {
	return s.Session.Send(ctx, b)
}
