package disk

import (
	"io/fs"
	"sync"

	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// maxOpenSegments is exceeded only while more than that are in use at once.
const maxOpenSegments = 128

// fileCache shares descriptors among a store's writers and readers. They borrow
// one for a single read or commit, so idle logs and readers hold none.
type fileCache struct {
	fs vfs.FS

	mu    sync.Mutex // guards these, each segment's handle, and the handles
	open  map[*handle]struct{}
	clock uint64
}

// handle is a segment's place in the cache.
type handle struct {
	file     vfs.File // nil while closed
	users    int
	lastUsed uint64
	retired  bool
}

func newFileCache(fsys vfs.FS) *fileCache {
	return &fileCache{fs: fsys, open: map[*handle]struct{}{}}
}

// borrow returns the segment's file, which stays open until giveBack.
func (c *fileCache) borrow(seg *segment) (vfs.File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &seg.handle
	if h.retired {
		return nil, fs.ErrClosed
	}
	if h.file == nil {
		c.makeRoom()
		f, err := c.fs.Open(seg.path)
		if err != nil {
			return nil, err
		}
		h.file, c.open[h] = f, struct{}{}
	}
	c.clock++
	h.users, h.lastUsed = h.users+1, c.clock
	return h.file, nil
}

func (c *fileCache) giveBack(seg *segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &seg.handle
	if h.users--; h.users == 0 && (h.retired || len(c.open) > maxOpenSegments) {
		c.closeHandle(h)
	}
}

// retire closes the segment's file for good, as soon as nobody is using it.
func (c *fileCache) retire(seg *segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &seg.handle
	if h.retired = true; h.users == 0 && h.file != nil {
		c.closeHandle(h)
	}
}

func (c *fileCache) makeRoom() {
	if len(c.open) < maxOpenSegments {
		return
	}
	var oldest *handle
	for h := range c.open {
		if h.users == 0 && (oldest == nil || h.lastUsed < oldest.lastUsed) {
			oldest = h
		}
	}
	if oldest != nil {
		c.closeHandle(oldest)
	}
}

func (c *fileCache) closeHandle(h *handle) {
	closeQuietly(h.file)
	h.file = nil
	delete(c.open, h)
}
