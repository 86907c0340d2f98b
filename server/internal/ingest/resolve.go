package ingest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/channels"
	"github.com/sluice/sluice/internal/schema"
)

// ResolveChannel settles the doubtful rows of a halted channel, which then goes on.
func (g *Gateway) ResolveChannel(ctx context.Context, stream, channel string, how Resolution) (Resolved, error) {
	st, err := g.find(stream)
	if err != nil {
		return Resolved{}, err
	}
	for _, s := range st.shards() {
		s.mu.Lock()
		lanes := s.allLanes()
		s.mu.Unlock()
		for _, l := range lanes {
			if strings.EqualFold(l.name, channel) {
				return l.resolve(ctx, how)
			}
		}
	}
	return Resolved{}, refuse(NotFound, "unknown_channel", "stream %s has no such channel; `sluice status` lists them", st.name)
}

func (l *lane) resolve(ctx context.Context, how Resolution) (Resolved, error) {
	s := l.shard
	if err := s.resolving.take(ctx); err != nil {
		return Resolved{}, err
	}
	defer s.resolving.release()
	status := l.channel.Status()
	if status.State != channels.Halted {
		return Resolved{}, refuse(Conflict, "not_halted", "channel %s is %s, and only a halted channel needs a decision", l.name, status.State)
	}
	chunks, err := l.doubtful(ctx, status.Mark, how)
	if err != nil {
		return Resolved{}, err
	}
	through, outcome, err := decide(chunks, status.Mark.Committed, how)
	if err != nil {
		return Resolved{}, err
	}

	s.mu.Lock()
	l.skip = skip{through, outcome.Dropped}
	s.mu.Unlock()
	// Once decided it is carried out, so that the count cannot be left behind.
	err = l.channel.Resolve(s.ctx, through)
	s.mu.Lock()
	l.skip = skip{}
	s.mu.Unlock()
	if err != nil {
		return Resolved{}, refuse(Unavailable, "not_resolved", "channel %s could not take the decision: %v. See its status, and try again", l.name, err)
	}
	s.stream.logger.Warn("an operator settled a halted channel", "channel", l.name, "how", string(how),
		"found", outcome.Found, "resent", outcome.Resent, "dropped", outcome.Dropped)
	return outcome, nil
}

// A doubtfulChunk was sent, and is not known to be committed.
type doubtfulChunk struct {
	last        position
	rows, found uint64
}

// decide returns the position up to which rows are not to be sent again.
func decide(chunks []doubtfulChunk, committed position, how Resolution) (position, Resolved, error) {
	through, outcome := committed, Resolved{}
	for _, c := range chunks {
		switch {
		case how == Skip:
			through, outcome.Dropped = c.last, outcome.Dropped+c.rows
		case c.found == 0:
			outcome.Resent += c.rows
		case outcome.Resent > 0:
			return 0, outcome, refuse(Conflict, "verify_inconclusive", "later doubtful rows are in the table and earlier ones are not, "+
				"so some were deleted or refused; choose --skip, or delete the later rows and verify again")
		default:
			// An append commits whole, so Snowflake refused the rest.
			through = c.last
			outcome.Found += c.found
			outcome.Dropped += c.rows - c.found
		}
	}
	return through, outcome, nil
}

// doubtful reads the chunks in doubt, and under Verify looks for their rows.
func (l *lane) doubtful(ctx context.Context, mark channels.Mark, how Resolution) ([]doubtfulChunk, error) {
	var search *rowSearch
	switch how {
	case Resend, Skip:
	case Verify:
		var err error
		if search, err = l.newRowSearch(); err != nil {
			return nil, err
		}
		defer search.zstd.Close()
	default:
		return nil, refuse(Invalid, "invalid_resolution", "choose one of verify, resend and skip")
	}

	var chunks []doubtfulChunk
	var indexErr error
	yield := func(c channels.Chunk) bool {
		if c.First > mark.Reserved {
			return false
		}
		if search != nil {
			indexErr = search.index(c, len(chunks))
		}
		chunks = append(chunks, doubtfulChunk{last: c.Last, rows: uint64(c.Rows)})
		return indexErr == nil
	}
	r := laneReader{lane: l, after: mark.Committed, buf: new([]byte), yield: yield}
	err := retryTrimmed(func() error {
		r.offset, _ = l.bounds()
		return r.run(ctx, 0)
	})
	if err = errors.Join(err, indexErr); err == nil && search != nil {
		err = search.run(ctx, l.shard.stream.gateway.warehouse, chunks)
	}
	if err != nil && ctx.Err() == nil {
		return nil, refuse(Unavailable, "not_verified", "the doubtful rows could not be looked for: %v", err)
	}
	return chunks, err
}

// A rowSearch looks for rows in a table by their ids.
type rowSearch struct {
	table    schema.Name
	column   string
	zstd     *zstd.Decoder
	from, to string
	// chunks holds, by the hash of an id, the chunk of each row that has it. Only
	// the pieces of one dead letter share an id.
	chunks map[hashKey][]int32
}

func (l *lane) newRowSearch() (*rowSearch, error) {
	m := l.shard.meta()
	search := &rowSearch{table: m.LetterTable, column: "ID", chunks: map[hashKey][]int32{}}
	if l.index != letterLane {
		search.table, search.column = m.Table, schema.RowID
		if _, has := (schema.Table{Columns: m.Columns}).Column(schema.RowID); !has {
			return nil, refuse(Conflict, "no_row_id", "table %s has no %s column to find rows by; look for them yourself, and choose --resend or --skip", m.Table, schema.RowID)
		}
	}
	var err error
	search.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	return search, err
}

func (s *rowSearch) index(c channels.Chunk, number int) (err error) {
	data := c.Data
	if c.Zstd {
		if data, err = s.zstd.DecodeAll(data, nil); err != nil {
			return err
		}
	}
	for line := range bytes.Lines(data) {
		var row map[string]json.RawMessage
		var id string
		if json.Unmarshal(line, &row) != nil || json.Unmarshal(row[s.column], &id) != nil {
			return fmt.Errorf("some were accepted before the table had a %s column; choose --resend or --skip", s.column)
		}
		if s.from == "" {
			s.from = id
		}
		s.from, s.to = min(s.from, id), max(s.to, id)
		key := xxh3.HashString128(id).Bytes()
		s.chunks[key] = append(s.chunks[key], int32(number))
	}
	return nil
}

func (s *rowSearch) run(ctx context.Context, db Warehouse, chunks []doubtfulChunk) error {
	if len(chunks) == 0 {
		return nil
	}
	return db.RowIDs(ctx, s.table, s.column, s.from, s.to, func(id string) {
		key := xxh3.HashString128(id).Bytes()
		if left := s.chunks[key]; len(left) > 0 {
			chunks[left[0]].found++
			s.chunks[key] = left[1:]
		}
	})
}
