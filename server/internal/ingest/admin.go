package ingest

import "context"

// Pause holds a stream's intake, its delivery or both, also across restarts.
func (g *Gateway) Pause(ctx context.Context, stream string, h Hold) error {
	return g.hold(ctx, stream, h, true)
}

// Resume undoes Pause for the sides named.
func (g *Gateway) Resume(ctx context.Context, stream string, h Hold) error {
	return g.hold(ctx, stream, h, false)
}

func (g *Gateway) hold(ctx context.Context, stream string, h Hold, paused bool) error {
	st, err := g.find(stream)
	if err != nil {
		return err
	}
	shards, err := st.everyShard()
	if err != nil {
		return err
	}
	for _, s := range shards {
		err := s.insist(ctx, func(record func(*event) error) error {
			m := s.state.Meta
			if h.Intake {
				m.Paused.Intake = paused
			}
			if h.Delivery {
				m.Paused.Delivery = paused
			}
			err := record(&event{Meta: &m})
			for _, l := range s.allLanes() {
				l.channel.Pause(s.state.Meta.Paused.Delivery)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	st.logger.Info("an operator changed what is paused", "paused", paused, "intake", h.Intake, "delivery", h.Delivery)
	return nil
}

// ResetProducer forgets a producer, so that its sequences can start again. Its
// rows are unaffected, and an open Session of it is fenced.
func (g *Gateway) ResetProducer(ctx context.Context, stream, producer string) error {
	if err := checkProducer(producer); err != nil {
		return err
	}
	st, err := g.find(stream)
	if err != nil {
		return err
	}
	s, err := st.route(producer).get()
	if err != nil {
		return err
	}
	return s.update(ctx, func() error {
		if s.state.producers[producer] == nil {
			return refuse(NotFound, "unknown_producer", "stream %s does not know this producer; check its name, in which case matters", st.name)
		}
		if sess := s.sessions[producer]; sess != nil {
			sess.end(refuse(Conflict, "fenced", "an operator has reset this producer; start it afresh"))
		}
		return s.record(&event{Forget: producer})
	})
}
