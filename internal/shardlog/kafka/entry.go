package kafka

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/shardlog"
)

// The partitions of a log's topic.
const (
	recordsPartition = iota
	notesPartition
	logPartitions
)

// The kinds of entry.
const (
	kindMarker     = 'm' // proves ownership; among the notes its head is the log's id
	kindRecord     = 'r'
	kindCheckpoint = 'c' // its head is the index and the log's id, and its body the state
	kindTrim       = 't' // its head is the place of the first record kept
)

const (
	// pieceBytes is part of the stored format. A record's head fits the first piece.
	pieceBytes = 128 << 10
	keyBytes   = 21
)

// A label is the key of one piece.
type label struct {
	kind             byte
	offset           shardlog.Offset
	headBytes, bytes int
	piece            int
}

func (l label) pieces() int { return max(1, (l.bytes+pieceBytes-1)/pieceBytes) }

func (l label) append(key []byte) []byte {
	key = binary.BigEndian.AppendUint64(append(key, l.kind), uint64(l.offset))
	for _, n := range [...]int{l.headBytes, l.bytes, l.piece} {
		key = binary.BigEndian.AppendUint32(key, uint32(n))
	}
	return key
}

// labelOf reports whether r is a piece as this package writes them.
func labelOf(r *kgo.Record) (label, bool) {
	if len(r.Key) != keyBytes {
		return label{}, false
	}
	number := func(at int) int { return int(binary.BigEndian.Uint32(r.Key[at:])) }
	l := label{r.Key[0], shardlog.Offset(binary.BigEndian.Uint64(r.Key[1:])), number(9), number(13), number(17)}
	known := l.kind == kindMarker || l.kind == kindCheckpoint || l.kind == kindTrim || l.kind == kindRecord && l.headBytes <= shardlog.MaxHeadBytes
	return l, known && l.headBytes <= l.bytes && l.piece < l.pieces() && len(r.Value) == min(pieceBytes, l.bytes-l.piece*pieceBytes)
}

// An entry is something on its way into a partition.
type entry struct {
	label
	partition int32
	records   []kgo.Record
	// written, if not nil, is closed once the entry is durable.
	written chan struct{}
}

// newEntry copies head and body into pieces. They get their keys from seal.
func newEntry(partition int32, kind byte, head []byte, body ...[]byte) *entry {
	e := &entry{label: label{kind: kind, headBytes: len(head), bytes: len(head)}, partition: partition}
	for _, part := range body {
		e.bytes += len(part)
	}
	e.records = make([]kgo.Record, e.pieces())
	for i := range e.records {
		// A buffer to a piece, so that the cache can let go of them one by one.
		buf := make([]byte, keyBytes+min(pieceBytes, e.bytes-i*pieceBytes))
		e.records[i] = kgo.Record{Partition: partition, Key: buf[:0:keyBytes], Value: buf[keyBytes:]}
		for room := buf[keyBytes:]; len(room) > 0; {
			for len(head) == 0 {
				head, body = body[0], body[1:]
			}
			n := copy(room, head)
			room, head = room[n:], head[n:]
		}
	}
	return e
}

func (e *entry) seal() {
	for i, l := 0, e.label; i < len(e.records); i++ {
		l.piece = i
		e.records[i].Key = l.append(e.records[i].Key)
	}
}

// at returns the Kafka offset of a written entry's first piece.
func (e *entry) at() int64 { return e.records[0].Offset }

// An assembler finds the whole entries among a partition's pieces.
type assembler struct {
	label label // of the piece that would continue the entry
	at    int64
	first []byte // the entry's first piece
}

// add reports whether the piece ends an entry, all of whose pieces were added.
func (a *assembler) add(l label, r *kgo.Record) bool {
	if l.piece == 0 {
		*a = assembler{l, r.Offset, r.Value}
	}
	if l != a.label || r.Offset != a.at+int64(l.piece) {
		return false
	}
	a.label.piece++
	return a.label.piece == l.pieces()
}
