package filesend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/intake"
)

const (
	// searchedFiles is how many of a run's files one search is for, since each search reads the tables.
	searchedFiles = 500
	// maxFileNames is under how many names a Token remembers that a file's rows are marked.
	maxFileNames = 32
)

// ErrUnmarked says that a file cannot be sent again to only the tables that were dropped.
var ErrUnmarked = errors.New("some of its rows have no mark in their _SLUICE_ROW, so the stream's other tables cannot show which they have")

// A SearchFunc asks a gateway for the marked ids in a stream's tables.
type SearchFunc func(ctx context.Context, search intake.RowSearch, yield func(intake.FoundID)) (intake.RowSearchResult, error)

// A marker gives the batches of one file their marks, and has the gateway pass over the rows that the tables have.
type marker struct {
	sender *Sender
	reader *Reader
	own    string // the file's digest under its present name
	files  string // as in a Token
	from   int64  // the offset at which this run begins
	// search says that the tables have yet to be searched, and refill that all their rows count, forgotten or not.
	search, refill bool
	stored         StoredRows
}

// newMarker returns the marker of a file whose earlier rows end at last, or are not to count if that is nil. Unless
// resumed is set, the file is then read from its start because a table was dropped.
func (s *Sender) newMarker(reader *Reader, last *Token, resumed bool) (*marker, error) {
	own, log := s.fileDigest(reader.input), s.log
	m := &marker{sender: s, reader: reader, own: own, files: own, search: log.ForgottenUntil > 0}
	if last == nil || !resumed && !log.Routed {
		return m, nil
	}
	isNamed := slices.Contains(splitDigests(last.Files), own)
	switch {
	case !resumed && last.Files == "":
		return nil, ErrUnmarked
	case isNamed:
		m.files = last.Files
	case last.Files != "" && len(last.Files) < maxFileNames*digestDigits:
		m.files = last.Files + own
	default:
		m.files = ""
	}
	if resumed {
		m.from = last.Offset
		m.search = m.search && (last.Searched != log.ForgottenUntil || last.Files != "" && !isNamed)
	}
	m.refill = !resumed || last.Refilling
	m.search = m.search || m.refill
	return m, nil
}

func (s *Sender) fileDigest(in Input) string { return FileDigest(s.Stream, ProducerName(s.Prefix, in)) }

// fileDigests returns a file's digests under all the names of the stream.
func (s *Sender) fileDigests(in Input) []string {
	digests := []string{s.fileDigest(in)}
	for _, stream := range s.log.FormerNames {
		digests = append(digests, FileDigest(stream, ProducerName(s.Prefix, in)))
	}
	return digests
}

func splitDigests(joined string) (digests []string) {
	for digest := range slices.Chunk([]byte(joined), digestDigits) {
		digests = append(digests, string(digest))
	}
	return digests
}

// mark completes a batch. The search waits for the first, so that a file with no new rows costs none.
func (m *marker) mark(ctx context.Context, b *Batch) error {
	if m.search {
		found, err := m.sender.find(ctx, append(splitDigests(m.files), m.sender.fileDigests(m.reader.input)...), m.refill)
		if err != nil {
			return err
		}
		if m.stored, err = Verify(ctx, m.reader.reopen, m.from, found...); err != nil {
			return err
		}
		if m.stored.replaced && !m.refill && !m.sender.Policy.Replaced {
			return fmt.Errorf("%w: the tables have rows of another", ErrReplaced)
		}
		m.search = false
	}
	b.Origin, b.End.Files = m.stored.Origin(m.own, b.End), m.files
	if m.stored.PassedAt(b.End) {
		b.End.Searched = m.sender.log.ForgottenUntil
	} else {
		b.End.Refilling = m.refill
	}
	return nil
}

// searchCache holds the answer to the last search, until each file has taken its part.
type searchCache struct {
	found Found // it has a key, perhaps with nil, for each file that was searched for
	all   bool
}

// find returns what the tables have under some digests. A search covers the next files of the run too.
func (s *Sender) find(ctx context.Context, digests []string, all bool) (rows []*FoundRows, err error) {
	isUnknown := func(digest string) bool {
		_, known := s.searched.found[digest]
		return !known
	}
	if all != s.searched.all || slices.ContainsFunc(digests, isUnknown) {
		search := intake.RowSearch{Files: slices.Clone(digests), All: all}
		for _, next := range s.left[:min(len(s.left), searchedFiles)] {
			search.Files = append(search.Files, s.fileDigests(next)...)
		}
		found := Found{}
		for _, digest := range search.Files {
			found[digest] = nil
		}
		if _, err := s.Search(ctx, search, func(f intake.FoundID) { found.Note(f.ID, f.Copies) }); err != nil {
			return nil, err
		}
		s.searched = searchCache{found: found, all: all}
	}
	for _, digest := range digests {
		rows = append(rows, s.searched.found[digest])
		delete(s.searched.found, digest) // This file is about to add to them.
	}
	return rows, nil
}
