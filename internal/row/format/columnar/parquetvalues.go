package columnar

import (
	"encoding/binary"
	"fmt"

	"github.com/apache/arrow-go/v18/parquet"

	"github.com/sluice/sluice/internal/row/format"
)

// A valueDecoder decodes the values of one page. Whatever its encoding, it gives each value as the bytes that PLAIN
// would store for it, without a length, and a boolean as one byte. It panics if the page is damaged.
type valueDecoder interface {
	// decode notes where the next values lie in the buffer that it returns. It takes at most windowEntries.
	decode(into []format.Span) []byte
}

// The widths of a storedColumn that are not a number of bytes.
const (
	oneBit   = -1
	anyWidth = 0
)

// newValueDecoder starts on the values of the current page.
func (l *leaf) newValueDecoder() valueDecoder {
	data := l.encoded
	e, isInteger := parquet.Encodings, l.physical == parquet.Types.Int32 || l.physical == parquet.Types.Int64
	switch id := parquet.Encoding(l.encoding); {
	case id == e.Plain && l.width == oneBit:
		return &dictionaryDecoder{dictionary: &booleans, indexes: runs{width: 1, isPacked: true, packed: data, left: 8 * len(data)}}
	case id == e.Plain:
		return &plainDecoder{data: data, width: uint32(l.width)}
	case l.usesDictionary():
		if data[0] > 32 {
			panic(errDamaged)
		}
		return &dictionaryDecoder{dictionary: &l.dictionary, indexes: runs{width: uint(data[0]), data: data[1:]}}
	case id == e.RLE && l.width == oneBit:
		return &dictionaryDecoder{dictionary: &booleans, indexes: runs{width: 1, data: takePrefixed(&data)}}
	case id == e.DeltaBinaryPacked && isInteger:
		return &deltaDecoder{deltas: newDeltas(data), width: uint32(l.width), plain: l.scratchFor(8 * windowEntries)}
	case id == e.DeltaLengthByteArray && l.width == anyWidth:
		return newLengthsDecoder(data)
	case id == e.DeltaByteArray && (l.width == anyWidth || l.physical == parquet.Types.FixedLenByteArray):
		prefixes := newDeltas(data)
		return &prefixDecoder{prefixes: prefixes, suffixes: newLengthsDecoder(prefixes.following()), width: l.width, last: l.scratchFor(len(data))[:0]}
	case id == e.ByteStreamSplit && l.width > 0 && len(data)%l.width == 0:
		return &plainDecoder{data: joinStreams(l.scratchFor(len(data)), data, l.width), width: uint32(l.width)}
	case id > e.ByteStreamSplit:
		panic(unreadEncoding(l.encoding))
	}
	panic(errDamaged)
}

func unreadEncoding(id int) error {
	return &format.Error{Message: fmt.Sprintf("the Parquet file uses encoding number %d, which is not read; write it with the default encodings", id)}
}

// takePrefixed takes bytes that follow their length in four bytes.
func takePrefixed(data *[]byte) []byte {
	end := 4 + uint64(binary.LittleEndian.Uint32(*data))
	taken := (*data)[4:end:end]
	*data = (*data)[end:]
	return taken
}

// A plainDecoder reads PLAIN values, but for booleans. It takes any number at once.
type plainDecoder struct {
	data      []byte
	at, width uint32
}

func (d *plainDecoder) decode(into []format.Span) []byte {
	data, at := d.data, uint64(d.at)
	for i := range into {
		width := uint64(d.width)
		if width == anyWidth {
			width = uint64(binary.LittleEndian.Uint32(data[at:]))
			at += 4
		}
		into[i] = format.Span{Start: uint32(at), End: uint32(at + width)}
		at += width
	}
	if at > uint64(len(data)) {
		panic(errDamaged)
	}
	d.at = uint32(at)
	return data
}

// A dictionary holds the values that a chunk's pages name by their indexes.
type dictionary struct {
	data    []byte
	entries []format.Span
	plain   bool // all are text that format.IsPlainASCII holds for
}

// booleans lets bits be read as indexes.
var booleans = dictionary{data: []byte{0, 1}, entries: []format.Span{{Start: 0, End: 1}, {Start: 1, End: 2}}}

type dictionaryDecoder struct {
	dictionary *dictionary
	indexes    runs
}

func (d *dictionaryDecoder) decode(into []format.Span) []byte {
	var window [windowEntries]uint32
	indexes, entries := window[:len(into)], d.dictionary.entries
	readRuns(&d.indexes, indexes)
	for i, index := range indexes {
		into[i] = entries[index]
	}
	return d.dictionary.data
}

// A deltaDecoder reads integers in DELTA_BINARY_PACKED.
type deltaDecoder struct {
	deltas
	width uint32
	plain []byte
}

func (d *deltaDecoder) decode(into []format.Span) []byte {
	var window [windowEntries]uint64
	d.read(window[:len(into)])
	for i := range into {
		at := 8 * uint32(i)
		binary.LittleEndian.PutUint64(d.plain[at:], window[i])
		into[i] = format.Span{Start: at, End: at + d.width}
	}
	return d.plain
}

// A lengthsDecoder reads DELTA_LENGTH_BYTE_ARRAY: all the lengths, and then all the bytes.
type lengthsDecoder struct {
	lengths deltas
	data    []byte
	at      uint64
}

func newLengthsDecoder(data []byte) *lengthsDecoder {
	lengths := newDeltas(data)
	return &lengthsDecoder{lengths: lengths, data: lengths.following()}
}

func (d *lengthsDecoder) decode(into []format.Span) []byte {
	var window [windowEntries]uint64
	d.lengths.read(window[:len(into)])
	for i := range into {
		end := d.at + uint64(uint32(window[i]))
		into[i], d.at = format.Span{Start: uint32(d.at), End: uint32(end)}, end
	}
	if d.at > uint64(len(d.data)) {
		panic(errDamaged)
	}
	return d.data
}

// A prefixDecoder reads DELTA_BYTE_ARRAY, in which a value begins with a part of the one before. It takes one at a time.
type prefixDecoder struct {
	prefixes deltas // their lengths
	suffixes *lengthsDecoder
	width    int
	last     []byte // with room for all the suffixes together
}

func (d *prefixDecoder) decode(into []format.Span) []byte {
	var prefix [1]uint64
	d.prefixes.read(prefix[:])
	shared := uint32(prefix[0])
	if uint64(shared) > uint64(len(d.last)) {
		panic(errDamaged)
	}
	suffixes := d.suffixes.decode(into)
	d.last = append(d.last[:shared], suffixes[into[0].Start:into[0].End]...)
	if d.width != anyWidth && len(d.last) != d.width {
		panic(errDamaged)
	}
	into[0] = format.Span{Start: 0, End: uint32(len(d.last))}
	return d.last
}

// joinStreams turns BYTE_STREAM_SPLIT into PLAIN. That encoding has the first byte of every value, then the second of
// every value, and so on.
func joinStreams(plain, streams []byte, width int) []byte {
	count := len(streams) / width
	for k := 0; k*count < len(streams); k++ {
		for i, c := range streams[k*count:][:count] {
			plain[i*width+k] = c
		}
	}
	return plain
}
