package files

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/server/internal/source"
)

// A predecessor is the checkpoint of a source that has watched the same place, and no longer does so for that stream
// under that name. So it is this source's own from before a rename.
type predecessor struct {
	checkpoint
	stream, source string
	storedAt       int64
}

// afterRenames takes over the positions that the source has stored under other names of its stream, and returns its
// checkpoint as it is then.
func (w *watcher) afterRenames(ctx context.Context, c checkpoint, isFirst bool) (checkpoint, error) {
	t, byStream := w.tables(), map[string][]predecessor{}
	formers, err := t.formers(ctx, func(n source.Neighbor, f *former) (_ bool, err error) {
		if byStream[f.name], err = w.readPredecessors(ctx, f); err != nil {
			return false, err
		}
		if len(byStream[f.name]) > 0 {
			if !slices.ContainsFunc(byStream[f.name], c.continues) {
				return false, nil
			}
			getsSame, err := w.getsSameFiles(ctx, f.name)
			return !getsSame, err
		}
		// It has no positions for this place, but the tables may have its marks, as after the loss of a data folder.
		_, _, served := t.config.Stream(f.name)
		f.producers = nil
		return !served && !n.ByRows, nil
	})
	if err != nil {
		return c, err
	}
	var all []predecessor
	c.Names = c.Names.with(t.name)
	for _, f := range formers {
		c.Names = c.Names.with(f.name)
		all = append(all, byStream[f.name]...)
	}
	for _, p := range all {
		c.Names = c.Names.with(p.Names.names()...)
	}
	if isFirst || len(c.Lost) > 0 {
		if c, err = w.adoptHistory(ctx, c, all); err != nil {
			return c, err
		}
	}
	c.Names, err = t.takeOver(ctx, c.Names, formers, isPosition)
	return c, err
}

// getsSameFiles reports whether a stream has a source for one of this source's files, as its own stream has. Such a
// stream is not a former name, whatever sources it once had.
func (w *watcher) getsSameFiles(ctx context.Context, stream string) (gets bool, err error) {
	var patterns []string
	for _, s := range w.host.Config().FileSources {
		if s.Stream == stream && s.URL == w.settings.URL {
			patterns = append(patterns, s.Pattern)
		}
	}
	if gets = slices.Contains(patterns, w.settings.Pattern); gets || len(patterns) == 0 {
		return gets, nil
	}
	err = w.store.List(ctx, func(file filestore.File) {
		wants := func(pattern string) bool { return classify(file, pattern) == wanted }
		gets = gets || wants(w.settings.Pattern) && slices.ContainsFunc(patterns, wants)
	})
	if err != nil {
		return false, w.listProblem(err)
	}
	return gets, nil
}

// adoptHistory has c go on from what a later predecessor knew of the tables. Without that, a new name would miss a
// table that was dropped before, and an old name would ask again about one that has been dealt with since.
// others has the predecessors in other streams.
func (w *watcher) adoptHistory(ctx context.Context, c checkpoint, others []predecessor) (checkpoint, error) {
	own := former{name: w.settings.Stream}
	all, err := w.readPredecessors(ctx, &own)
	if err != nil {
		return c, err
	}
	var storedAt int64
	if i := slices.IndexFunc(own.producers, func(p intake.ListedProducer) bool { return p.Name == w.checkpointProducer(w.host.Name) }); i >= 0 {
		storedAt = lastBatch(own.producers[i])
	}
	all = slices.DeleteFunc(append(all, others...), func(p predecessor) bool { return p.storedAt <= storedAt })
	if len(all) == 0 {
		return c, nil
	}
	last := w.closest(all)
	c.tableHistory, c.Lost, c.Resend = last.tableHistory, last.Lost, last.Resend
	c.Since, c.Names = min(c.Since, last.Since), c.Names.with(last.Names.names()...)
	return w.lookAtTables(ctx, c, nil), nil
}

// continues reports whether c may go on from p. It does not if their sources have run side by side, each for its own stream.
func (c checkpoint) continues(p predecessor) bool {
	isShared := func(name string) bool {
		_, has := c.Names[name]
		return has
	}
	return len(c.Names) == 0 || len(p.Names) == 0 || slices.ContainsFunc(p.Names.names(), isShared)
}

// closest returns the latest of the predecessors. Of a stream's several sources for one place, it prefers its namesake.
func (w *watcher) closest(all []predecessor) predecessor {
	last := slices.MaxFunc(all, func(a, b predecessor) int { return cmp.Compare(a.storedAt, b.storedAt) })
	for _, p := range all {
		if p.stream == last.stream && p.source == w.host.Name && maps.Equal(p.Tables, last.Tables) {
			return p
		}
	}
	return last
}

// readPredecessors fills a stream's producers in, and returns the predecessors among them.
func (w *watcher) readPredecessors(ctx context.Context, f *former) (found []predecessor, err error) {
	const prefix = producerPrefix + ":"
	if f.producers, err = listProducers(ctx, w.host.Gateway, f.name, prefix); err != nil {
		return nil, err
	}
	sources := w.host.Config().FileSources
	for _, p := range f.producers {
		name := filesend.NameInID(strings.TrimPrefix(p.Name, prefix))
		if p.Name == w.checkpointProducer(w.host.Name) { // A producer's name has only the start of a long one.
			name = w.host.Name
		}
		if now := sources[name]; p.Name != w.checkpointProducer(name) || now.Stream == f.name && now.URL == w.settings.URL {
			continue
		}
		status, err := w.host.Gateway.Producer(ctx, f.name, p.Name)
		if err != nil {
			return nil, err
		}
		if c, err := parseCheckpoint(status.OffsetToken); err == nil {
			found = append(found, predecessor{checkpoint: c, stream: f.name, source: name, storedAt: lastBatch(p)})
		}
	}
	return found, nil
}

// markedNames returns the other names under which the source's rows may be marked. It leaves out a stream that gets
// the same files again, whose rows are its own.
func (w *watcher) markedNames(ctx context.Context, c checkpoint) (names []string, err error) {
	for _, name := range c.Names.names() {
		getsSame, err := w.getsSameFiles(ctx, name)
		if err != nil {
			return nil, err
		}
		if !getsSame {
			names = append(names, name)
		}
	}
	return names, nil
}
