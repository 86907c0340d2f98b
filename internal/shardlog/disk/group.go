package disk

import (
	"io"
	"sync"
)

// blockSizes are few, so that blocks are reused, and far apart, so that neither
// many quiet logs waste memory nor a busy one makes many writes.
var (
	blockSizes = [...]int{4 << 10, 64 << 10, 512 << 10}
	blockPools [len(blockSizes)]sync.Pool
)

// block is a buffer from a pool that all logs share.
type block struct {
	data  []byte
	class int
}

// newBlock returns an empty block that holds wantBytes, or else the largest.
func newBlock(wantBytes int) *block {
	class := 0
	for class < len(blockSizes)-1 && blockSizes[class] < wantBytes {
		class++
	}
	if b, ok := blockPools[class].Get().(*block); ok {
		return b
	}
	return &block{data: make([]byte, 0, blockSizes[class]), class: class}
}

func (b *block) free() {
	b.data = b.data[:0]
	blockPools[b.class].Put(b)
}

// group is the frames that queue up during one sync, and share the next.
type group struct {
	blocks []*block
	frames []queuedFrame
	bytes  int64
	// expectBytes sizes the first block, so that a group is usually one write.
	expectBytes int
	// done is made for the first waiter, and closed once the outcome is known.
	done chan struct{}
}

type queuedFrame struct {
	header []byte // within a block; the writer seals it
	bytes  int64
}

func (g *group) add(h header, head []byte, body [][]byte) {
	left := int(h.frameBytes())
	b := g.blockWithRoom(headerBytes, left)
	b.data = b.data[:len(b.data)+headerBytes]
	raw := b.data[len(b.data)-headerBytes:]
	h.put(raw)
	left = g.copyIn(head, left-headerBytes)
	for _, part := range body {
		left = g.copyIn(part, left)
	}
	g.frames = append(g.frames, queuedFrame{header: raw, bytes: h.frameBytes()})
	g.bytes += h.frameBytes()
}

// copyIn adds p, the start of the left bytes of a frame, and returns how many
// are left then.
func (g *group) copyIn(p []byte, left int) int {
	for len(p) > 0 {
		b := g.blockWithRoom(1, left)
		n := min(len(p), cap(b.data)-len(b.data))
		b.data, p, left = append(b.data, p[:n]...), p[n:], left-n
	}
	return left
}

func (g *group) blockWithRoom(needBytes, wantBytes int) *block {
	if n := len(g.blocks); n > 0 {
		if b := g.blocks[n-1]; cap(b.data)-len(b.data) >= needBytes {
			return b
		}
	}
	b := newBlock(max(wantBytes, g.expectBytes, int(min(2*g.bytes, 1<<20))))
	g.blocks = append(g.blocks, b)
	return b
}

// writeTo writes n of the group's bytes, after the first skip, at pos.
func (g *group) writeTo(w io.WriterAt, pos, skip, n int64) error {
	for _, b := range g.blocks {
		size := int64(len(b.data))
		if skip >= size {
			skip -= size
			continue
		}
		part := b.data[skip:min(size, skip+n)]
		if _, err := w.WriteAt(part, pos); err != nil {
			return err
		}
		pos, skip, n = pos+int64(len(part)), 0, n-int64(len(part))
		if n == 0 {
			break
		}
	}
	return nil
}

func (g *group) waitChannel() <-chan struct{} {
	if g.done == nil {
		g.done = make(chan struct{})
	}
	return g.done
}

// finish wakes the waiters and empties the group for reuse.
func (g *group) finish() {
	const maxKeptFrames = 128
	if g.done != nil {
		close(g.done)
	}
	for _, b := range g.blocks {
		b.free()
	}
	clear(g.blocks)
	clear(g.frames)
	if cap(g.frames) > maxKeptFrames && len(g.frames) < cap(g.frames)/8 {
		g.frames = nil
	}
	*g = group{blocks: g.blocks[:0], frames: g.frames[:0], expectBytes: int(min(g.bytes, int64(blockSizes[1])))}
}
