package columnar

import (
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"

	"github.com/sluice/sluice/internal/row/format"
)

const (
	// windowEntries is how many entries of a column are decoded at once.
	windowEntries = 128
	// leafBytes is about the size of a leaf.
	leafBytes = 2 << 10
)

// A leaf is a cursor over the entries of one stored column. Its methods panic if the column is damaged, or is not
// what the other columns make of it.
type leaf struct {
	storedColumn
	chunkCursor

	// The window: the entries that are decoded, and the values of those that are not null.
	definitions, repetitions [windowEntries]int16
	values                   [windowEntries]format.Span
}

// A storedColumn is what the schema says of a leaf.
type storedColumn struct {
	physical parquet.Type
	width    int    // of a value, in bytes; or oneBit or anyWidth
	most     levels // that an entry can have; a value has the most definition level
	isText   bool
	conversion
}

// A chunkCursor is a leaf's place in one column chunk.
type chunkCursor struct {
	entry, held int    // the next entry of the window, and how many that has
	value       int    // the next in values
	data        []byte // in which the values lie
	allPresent  bool   // no entry of the window is null or in a list, so that their levels need no look
	plainEnd    int    // held, if allPresent and all the values are text that format.IsPlainASCII holds for; otherwise zero

	pages                          pageReader
	inChunk                        int64 // entries in the pages that are not begun
	inPage                         int   // entries of the current page that are not decoded
	window                         int   // entries of that page to decode at once
	definitionRuns, repetitionRuns runs
	encoding                       int
	encoded                        []byte       // the page's values
	decoder                        valueDecoder // nil until one of them is needed, since a page of nulls may have no bytes for them
	dictionary                     dictionary
	page, scratch                  []byte
}

// more reports whether the chunk has another entry.
func (l *leaf) more() bool { return l.entry < l.held || l.decodeWindow() }

func (l *leaf) decodeWindow() bool {
	for l.inPage == 0 {
		if l.inChunk == 0 {
			return false
		}
		l.nextPage()
	}
	n := min(l.inPage, l.window)
	present := l.decodeLevels(n)
	if present > 0 {
		if l.decoder == nil {
			l.decoder = l.newValueDecoder()
		}
		l.data = l.decoder.decode(l.values[:present])
	}
	l.inPage -= n
	l.entry, l.held, l.value = 0, n, 0
	l.allPresent = present == n && l.most.repetition == 0
	l.plainEnd = 0
	if l.allPresent && l.isText && l.isWindowPlain() {
		l.plainEnd = n
	}
	return true
}

func (l *leaf) isWindowPlain() bool {
	if l.usesDictionary() { // One long entry may be named many times, so each is looked at only once.
		return l.dictionary.plain
	}
	return arePlain(l.data, l.values[:l.held])
}

// decodeLevels decodes the levels of n entries, and returns how many of those have a value.
func (l *leaf) decodeLevels(n int) (present int) {
	if l.most.repetition > 0 {
		readRuns(&l.repetitionRuns, l.repetitions[:n])
	}
	if l.most.definition == 0 {
		return n
	}
	readRuns(&l.definitionRuns, l.definitions[:n])
	return l.countPresent(n)
}

// countPresent returns how many of the window's first n entries have a value.
func (l *leaf) countPresent(n int) (present int) {
	for _, level := range l.definitions[:n] {
		if level == l.most.definition {
			present++
		} else if level > l.most.definition {
			panic(errDamaged)
		}
	}
	return present
}

func arePlain(data []byte, values []format.Span) bool {
	for some := range slices.Chunk(values, format.MaxBlockRows) {
		if ^format.ScanSpans(data, some).Plain() != 0 {
			return false
		}
	}
	return true
}

func (l *leaf) usesDictionary() bool {
	encoding := parquet.Encoding(l.encoding)
	return encoding == parquet.Encodings.PlainDict || encoding == parquet.Encodings.RLEDict
}

func (l *leaf) nextPage() {
	h, stored := l.pages.next()
	switch h.pageType {
	case dictionaryPage:
		l.readDictionary(h, stored)
		return
	case dataPageV1:
		l.encoded = l.decompressed(l.pages.codec, stored, h.plainSize)
		l.repetitionRuns = l.takeLevels(l.most.repetition, h.repetitionEncoding)
		l.definitionRuns = l.takeLevels(l.most.definition, h.definitionEncoding)
	case dataPageV2:
		codec, levelsSize := l.pages.codec, h.repetitionSize+h.definitionSize
		if h.uncompressed {
			codec = uncompressed
		}
		l.repetitionRuns = levelRuns(stored[:h.repetitionSize:h.repetitionSize], l.most.repetition)
		l.definitionRuns = levelRuns(stored[h.repetitionSize:levelsSize:levelsSize], l.most.definition)
		l.encoded = l.decompressed(codec, stored[levelsSize:], h.plainSize-levelsSize)
	default: // The format allows pages of other types, which hold no entries.
		return
	}
	if int64(h.entries) > l.inChunk {
		panic(errDamaged)
	}
	l.inChunk -= int64(h.entries)
	l.inPage, l.window, l.encoding, l.decoder = h.entries, windowEntries, h.encoding, nil
	if parquet.Encoding(h.encoding) == parquet.Encodings.DeltaByteArray {
		l.window = 1 // Each value is then a copy, which may be as large as the page.
	}
}

// decompressed returns a data page's bytes, which are valid until the next page.
func (l *leaf) decompressed(codec int64, stored []byte, size int) []byte {
	if codec == uncompressed && size == len(stored) {
		return stored
	}
	l.page = l.pages.guard.resize(l.page, size)
	decompress(codec, l.page, stored)
	return l.page[:size:size]
}

func levelRuns(data []byte, most int16) runs {
	return runs{data: data, width: uint(bits.Len16(uint16(most)))}
}

// takeLevels takes one kind of levels off the front of a page of version 1.
func (l *leaf) takeLevels(most int16, encoding int) runs {
	if most == 0 {
		return runs{}
	}
	if parquet.Encoding(encoding) != parquet.Encodings.RLE { // The other was given up early, and readers disagree on its order of bits.
		panic(unreadEncoding(encoding))
	}
	return levelRuns(takePrefixed(&l.encoded), most)
}

func (l *leaf) readDictionary(h pageHeader, stored []byte) {
	const spanBytes = 8
	encoding := parquet.Encoding(h.encoding)
	isPlain := encoding == parquet.Encodings.Plain || encoding == parquet.Encodings.PlainDict
	if !isPlain || l.dictionary.data != nil || l.width == oneBit || h.entries > h.plainSize {
		panic(errDamaged)
	}
	g, d := l.pages.guard, &l.dictionary
	g.mustHold(spanBytes * int64(h.entries))
	d.data, d.entries = g.Allocate(h.plainSize+format.SpareBytes), g.spares.spans.take(h.entries)
	plain := d.data[:h.plainSize:h.plainSize]
	decompress(l.pages.codec, plain, stored)
	(&plainDecoder{data: plain, width: uint32(l.width)}).decode(d.entries)
	d.plain = l.isText && arePlain(d.data, d.entries)
}

// scratchFor returns n bytes for the current page's decoder.
func (l *leaf) scratchFor(n int) []byte {
	l.scratch = l.pages.guard.resize(l.scratch, n)
	return l.scratch[:n:n]
}

// definition returns the definition level of the next entry, which must be there.
func (l *leaf) definition() int16 {
	if !l.more() {
		panic(errDamaged)
	}
	return l.definitions[l.entry]
}

// continues reports whether the next entry is a later element of the list with that repetition level.
func (l *leaf) continues(repetition int16) bool {
	return l.more() && l.repetitions[l.entry] == repetition
}

// hasValue reports whether the next entry is decoded already, and is a value with that repetition level.
func (l *leaf) hasValue(repetition int16) bool {
	return l.entry < l.held && (l.allPresent || l.definitions[l.entry] == l.most.definition && l.repetitions[l.entry] == repetition)
}

// hasPlainText reports whether the next entry is decoded already, and is known to be plain ASCII text. l may be nil.
func (l *leaf) hasPlainText() bool { return l != nil && l.entry < l.plainEnd }

// expect checks that the next entry has those levels.
func (l *leaf) expect(definition, repetition int16) {
	if l.definition() != definition || l.repetitions[l.entry] != repetition {
		panic(errDamaged)
	}
}

// takeValue passes the next entry, which must be decoded and not null, and returns its value.
func (l *leaf) takeValue() []byte {
	v := l.values[l.value]
	l.entry++
	l.value++
	return l.data[v.Start:v.End]
}
