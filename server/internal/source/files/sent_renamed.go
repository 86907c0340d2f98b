package files

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/server/internal/source"
)

// isFormer reports whether the files of a stream that shares a table count as sent to this one. Until its positions have
// been taken over, a former stream may be declared again, so that it can finish the rows that wait for their table.
func (r sentRecord) isFormer(cfg *config.Config, stream string) bool {
	_, _, served := cfg.Stream(stream)
	return !served || slices.Contains(r.Awaited, stream)
}

// adoptFormers returns the streams that share a table with this one and have left the configuration. Their files count
// as sent to this one, so it adds what their records know to its own.
func (s *Sent) adoptFormers(ctx context.Context, t streamTables) ([]former, error) {
	own, _, err := s.read(ctx, t.name)
	if err != nil {
		return nil, err
	}
	records := map[string]sentRecord{}
	formers, err := t.formers(ctx, func(n source.Neighbor, f *former) (_ bool, err error) {
		// Only Snowflake could say whether a ByRows neighbor shares a table, and files must be taken during an outage.
		if n.ByRows || !own.isFormer(t.config, f.name) {
			return false, nil
		}
		if f.producers, err = listProducers(ctx, t.gateway, f.name, ""); err == nil {
			records[f.name], _, err = s.read(ctx, f.name)
		}
		f.producers = slices.DeleteFunc(f.producers, func(p intake.ListedProducer) bool { return !filesend.IsFileProducer(p.Name) })
		return true, err
	})
	if err != nil || len(formers) == 0 {
		return nil, err
	}
	_, err = s.update(ctx, t.name, func(record *sentRecord) error {
		isNew := len(record.Tables) == 0 && record.Round == 0
		for _, f := range formers {
			other := records[f.name]
			record.Names = record.Names.with(append(other.Names.names(), f.name)...)
			if !slices.Contains(record.Awaited, f.name) {
				record.Awaited = append(record.Awaited, f.name)
			}
			if other.Until > record.Until {
				record.Since, record.Until = min(record.Since, other.Since), other.Until
			}
			if isNew && (other.Round > record.Round || len(record.Tables) == 0 && other.Round == record.Round) {
				record.tableHistory = other.tableHistory
			}
		}
		delete(record.Names, t.name)
		return nil
	})
	return formers, err
}

// takeOver copies the positions and aliases that `sluice send` has stored in the former streams.
func (s *Sent) takeOver(ctx context.Context, t streamTables, record sentRecord, formers []former) error {
	names, err := t.takeOver(ctx, record.Names, formers, isSentToken)
	if err == nil && len(formers)+len(record.Awaited) > 0 { // An awaited stream may have been removed.
		_, err = s.update(ctx, t.name, func(record *sentRecord) error {
			record.Names, record.Awaited = record.Names.with(), nil
			maps.Copy(record.Names, names)
			record.FormerUntil = record.FormerUntil.with()
			for _, f := range formers {
				record.FormerUntil[f.name] = time.Now().UnixMicro()
			}
			return nil
		})
	}
	return err
}

// isSentToken reports whether an offset token is a filesend.Token. Each has the key "xxh3", even an alias with no hash.
func isSentToken(token string) bool {
	var keys struct{ XXH3 *string }
	return json.Unmarshal([]byte(token), &keys) == nil && keys.XXH3 != nil
}

// errFormerStream makes an answer, which `sluice send` tries again after, of a failure to learn what a former stream has.
func errFormerStream(err error) error {
	if problem, ok := errors.AsType[*source.Problem](err); ok {
		return intake.Errorf(intake.Unavailable, "former_stream", "%s; %s", problem.Cause, problem.Remedy)
	}
	return err
}
