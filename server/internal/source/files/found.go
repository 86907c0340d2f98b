package files

import (
	"context"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/row/schema"
	"github.com/sluice/sluice/internal/snowflake/warehouse"
	"github.com/sluice/sluice/internal/tool/filesend"
)

// When a source starts, it reads the marked ids that are newer than its checkpoint, as package filesend describes.
// This file keeps the rows found until their files are loaded.

func (w *watcher) fileDigest(name string) string {
	return filesend.FileDigest(w.settings.Stream, w.producer(name))
}

// findRows reads the marked ids that the stream's tables have got since a time, and returns the tables that it has
// looked in too. refill is as in a tableSearch.
func (w *watcher) findRows(ctx context.Context, since time.Time, refill bool) (filesend.Found, []schema.Name, error) {
	found := filesend.Found{}
	searched, err := w.tables().search(ctx, tableSearch{since: since, refill: refill}, func(ctx context.Context, s warehouse.MarkSearch, copies string) error {
		return w.warehouse.MarkedIDs(ctx, s, func(id string) { found.Note(id, copies) })
	})
	return found, searched, err
}

// fileDigests returns a file's digests under all the names of the stream.
func (w *watcher) fileDigests(name string) []string {
	digests := []string{w.fileDigest(name)}
	for _, stream := range w.formerNames {
		digests = append(digests, filesend.FileDigest(stream, w.producer(name)))
	}
	return digests
}

func (w *watcher) foundOf(file filestore.File) (found []*filesend.FoundRows) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range w.fileDigests(file.Name) {
		if rows := w.found[key]; rows != nil {
			found = append(found, rows)
		}
	}
	return found
}

// setFound replaces the rows found of a file, if it has any, with those in found. Nil says that its position covers them.
func (w *watcher) setFound(file filestore.File, found filesend.Found) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range w.fileDigests(file.Name) {
		if found[key] == nil {
			delete(w.found, key)
		} else if w.found[key] != nil {
			w.found[key] = found[key]
		}
	}
}

// findRowsAgain brings the rows found of a file up to date.
func (w *watcher) findRowsAgain(ctx context.Context, file filestore.File) error {
	if w.foundOf(file) == nil {
		return nil
	}
	checkpoint, _ := w.nextCheckpoint() // It stays where it is while any rows are found.
	found, _, err := w.findRows(ctx, time.UnixMicro(checkpoint.Since), false)
	if err == nil {
		w.setFound(file, found)
	}
	return err
}

// keepFoundOfDue forgets the rows found of every file that is loaded whole or is not listed. It needs mu.
func (w *watcher) keepFoundOfDue() {
	if len(w.found) == 0 {
		return
	}
	due := map[string]bool{}
	for name, e := range w.entries {
		if e.loaded == "" {
			for _, key := range w.fileDigests(name) {
				due[key] = true
			}
		}
	}
	maps.DeleteFunc(w.found, func(file string, _ *filesend.FoundRows) bool { return !due[file] })
}
