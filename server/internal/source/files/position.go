package files

import (
	"context"
	"encoding/json"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/tool/filesend"
	"github.com/sluice/sluice/server/internal/source"
)

// producerPrefix begins the name of every file's producer. It must never change, or every file would be loaded again.
const producerPrefix = "file-source"

// A position is how far a file is loaded. Its JSON form is the offset token of the file's producer, so it may grow but
// not change.
type position struct {
	// Read is nil if the file has given no batch.
	Read *filesend.Token `json:"read"`
	// Whole is the version of the file that ends there. It is empty while the file is being loaded, and once it has gone.
	Whole string `json:"whole,omitempty"`
	// Round is the checkpoint's Round when the file's first batch was stored.
	Round int64 `json:"round,omitempty"`
}

func (p position) token() string {
	text, _ := json.Marshal(p) // Numbers and strings cannot fail.
	return string(text)
}

// isPosition reports whether a token has the key "read", which sets a position apart from other JSON.
func isPosition(token string) bool {
	var keys struct{ Read json.RawMessage }
	return json.Unmarshal([]byte(token), &keys) == nil && keys.Read != nil
}

// parsePosition returns the start of the file for a token that is empty, or that on_dropped has voided.
func (w *watcher) parsePosition(token string) (p position, err error) {
	w.mu.Lock()
	round, resend := w.checkpoint.Round, w.checkpoint.Resend
	w.mu.Unlock()
	if token == "" {
		return position{Round: round}, nil
	}
	if !isPosition(token) || json.Unmarshal([]byte(token), &p) != nil {
		return position{}, source.ErrForeignToken
	}
	if p.Round < resend {
		return position{Round: round}, nil
	}
	return p, nil
}

// isLoaded reports whether a token says that this version of a file has nothing more to give.
func (w *watcher) isLoaded(token string, file filestore.File) bool {
	if token == "" {
		return file.Size == 0 // An empty file needs no producer yet.
	}
	at, err := w.parsePosition(token)
	return err == nil && at.Whole != "" && at.Whole == file.Version
}

func (w *watcher) input(name string, size int64) filesend.Input {
	return filesend.Input{Name: name, Path: w.store.Root() + name, Size: size}
}

func (w *watcher) producer(name string) string {
	return filesend.ProducerName(producerPrefix, w.input(name, 0))
}

func (w *watcher) partition(name string) *source.Partition {
	return w.host.NewPartition(name, w.settings.Stream, w.producer(name))
}

// retire lets a file's position expire. It first takes the version out, so that a file which comes back is opened
// again, and its position thereby kept, even if it has not changed.
func (w *watcher) retire(ctx context.Context, partition *source.Partition) error {
	return partition.Retire(ctx, func(token string) (string, error) {
		at, err := w.parsePosition(token)
		return position{Read: at.Read, Round: at.Round}.token(), err
	})
}
