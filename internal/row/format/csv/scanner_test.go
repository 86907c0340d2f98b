package csv

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/row/format"
)

func TestLinesThatEachLeaveAQuoteOpenAreNotScannedAgain(t *testing.T) {
	var s scanner
	s.reset([]byte(strings.Repeat("a\",\"b\n", 100)), ',', 0, 1)
	s.next()
	for s.next() {
		if !s.broken || len(s.cells) > 1 {
			t.Fatalf("line %d was followed over %d cells", s.number, len(s.cells))
		}
	}
}

// randomTable returns records that are mostly regular, with anything at all in a few places.
func randomTable(random *rand.Rand, delimiter byte, width, records int) (text []byte) {
	cells := []string{"", "a", " b", "0123456789", "é", `\N`, strings.Repeat("x", 61), `""`, `"a"`, `""""`, `"a""b"""`, "\"a\r\n\n\"", "\"\t,\\\"", `"` + strings.Repeat(`x""`, 21) + `"`}
	flaws := []string{`,`, `,"`, `",`, `"`, `""`, "\"\n", "\n", "\r\n", "\r", " ", "\t", `\`, "\x00"}
	rarity := 2 << random.IntN(10)
	for range records {
		for i := range width {
			if i > 0 {
				text = append(text, delimiter)
			}
			text = append(text, cells[random.IntN(len(cells))]...)
			if random.IntN(rarity) == 0 {
				at := max(0, len(text)-random.IntN(4))
				text = slices.Insert(text, at, []byte(flaws[random.IntN(len(flaws))])...)
			}
		}
		text = append(text, "\r\n"[random.IntN(2):]...)
	}
	return text[:max(0, len(text)-random.IntN(2))]
}

func withAndWithoutAssembly(t *testing.T, test func(*testing.T)) {
	if canUseAssembly {
		t.Run("assembly", test)
		canUseAssembly = false
		defer func() { canUseAssembly = true }()
	}
	t.Run("go", test)
}

func TestGridsHoldTheCellsThatAreFoundOneByOne(t *testing.T) {
	withAndWithoutAssembly(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 0))
		var gridded, scanned scanner
		fromGrids, all := 0, 0
		for range 1500 {
			delimiter, width := ",\t\\"[random.IntN(3)], 2+random.IntN(4)*random.IntN(4)
			text := randomTable(random, delimiter, width, random.IntN(80))
			gridded.grids.keepFromHere()
			for range 2 { // The second pass has the kept grids.
				gridded.reset(text, delimiter, 0, 1)
				scanned.reset(text, delimiter, 0, 1)
				gridded.setWidth(width)
				scanned.setWidth(width)
				for more := true; more; all++ {
					if gridded.startGrid(); gridded.grid != nil {
						fromGrids++
					}
					more = scanned.scanRecord()
					if gridded.next() != more || more && gridded.progress != scanned.progress || gridded.ranOff != scanned.ranOff {
						t.Fatalf("%q: got %+v, want %+v", text, gridded.progress, scanned.progress)
					}
					if more && !slices.Equal(withoutPlain(t, text, gridded.cells), scanned.cells) {
						t.Fatalf("%q: got %+v, want %+v", text, gridded.cells, scanned.cells)
					}
				}
			}
		}
		if fromGrids < all/3 {
			t.Errorf("only %d of %d records came from grids", fromGrids, all)
		}
	})
}

// withoutPlain checks what the cells promise, and takes the promises back.
func withoutPlain(t *testing.T, text []byte, cells []cell) []cell {
	t.Helper()
	for i, c := range cells {
		content := text[c.start:c.end]
		if c.escapes {
			content = bytes.ReplaceAll(content, []byte(`""`), nil)
		}
		if c.plain && !format.IsPlainASCII(content) {
			t.Fatalf("%q: %q is taken for plain", text, content)
		}
		cells[i].plain = false
	}
	return cells
}

func TestGridsPastTheKeptOnesAreCutAgain(t *testing.T) {
	const width = 100
	text := randomTable(rand.New(rand.NewPCG(2, 0)), ',', width, 2*mostKeptCells/width)
	text = bytes.Repeat(append(text, strings.Repeat("\n"+strings.Repeat("x,", width-1), 200)...), 2)
	var s scanner
	pass := func() (cells []cell) {
		s.reset(text, ',', 0, 1)
		for s.setWidth(width); s.next(); {
			cells = append(cells, s.cells...)
		}
		return cells
	}
	s.grids.keepFromHere()
	first := pass()
	kept := s.grids.kept
	s.grids.all[kept-1].spans[0].End-- // The second pass has this too, if it cuts no kept grid again.
	second := pass()
	s.grids.all[kept-1].spans[0].End++
	if slices.Equal(second, first) {
		t.Error("the kept grids were cut again")
	}
	if !slices.Equal(pass(), first) {
		t.Error("a later pass gave other cells")
	}
	if k := s.grids; k.kept != kept || len(k.all) != kept+1 || kept*format.BlockRows(width)*width > mostKeptCells {
		t.Errorf("of %d grids, %d were kept, and at first %d", len(k.all), k.kept, kept)
	}
}

func TestGridsAreSeldomTriedAmongIrregularRecords(t *testing.T) {
	const regular, lines = "alpha,beta\n", 20_000
	for _, irregular := range []string{"\n", "alpha,beta\r", "5\" nail,beta\n", regular + "\n"} {
		head := strings.Repeat(irregular, lines)
		var s scanner
		s.reset([]byte(head+strings.Repeat(regular, 1000)+"\n"+strings.Repeat(regular, 100)), ',', 0, 1)
		s.setWidth(2)
		tries, withoutGrid := 0, 0
		for more := true; more; more = s.next() {
			if s.pos < len(head) && s.grid == nil && s.pos >= s.retryAt {
				tries++
			}
			if s.startGrid(); s.pos > len(head)+mostPause && s.grid == nil {
				withoutGrid++
			}
		}
		if tries > lines/100 {
			t.Errorf("%q: a grid was tried %d times", irregular, tries)
		}
		if withoutGrid > 8 { // The one empty line, and the records in the last 64 bytes.
			t.Errorf("%q: %d of the later records came without a grid", irregular, withoutGrid)
		}
	}
}

func TestTheSearchForCellEndsWritesWithinItsSlack(t *testing.T) {
	const untouched = 1 << 31
	for width := 2; width < 70; width++ {
		for first := range 64 { // The line has far too many cells, so the last step of the search notes all that it can.
			text := []byte(strings.Repeat("x", first) + strings.Repeat(",", 300))
			ends := slices.Repeat([]uint32{untouched}, 400)
			findCellEnds(text, 0, recordForm{width: width, delimiter: ','}, 1, ends[:width+endsSlack])
			if slices.Min(ends[width+endsSlack:]) != untouched {
				t.Fatalf("for %d cells, of which the first has %d bytes, it wrote %v", width, first, ends)
			}
		}
	}
}

func TestAKeptGridServesOnlyItsOwnDelimiter(t *testing.T) {
	text := []byte(strings.Repeat("a,b;c\n", 100))
	var s scanner
	s.grids.keepFromHere()
	for _, want := range []string{"a,", "a,b;"} {
		s.reset(text, want[len(want)-1], 0, 1)
		s.setWidth(2)
		s.next()
		if got := string(text[:s.cells[0].end+1]); got != want {
			t.Errorf("the first cell is %q with its delimiter, want %q", got, want)
		}
	}
}
