package csv

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// randomLedger returns a table whose columns each keep mostly to one kind of cell, with totals and other lines that
// are no rows here and there.
func randomLedger(random *rand.Rand) string {
	kinds := [][]string{
		{"rent", "tea", "total", "\"a\nb\""}, {"0"}, {"12", "7", "0", "100000000"}, {"12.50", "0.25", "3.0", "0.1", "81234.57", "0.0007", "-81234.56"}, {"1.234", "5"}, {"1,5", "2,25"},
		{"2026-03-09", "2026-03-09 14:05"}, {"03/04/2026", "03/04/2026", "13/04/2026"}, {"", "", " ", "n/a"}, {"-4", " 8 ", "$3", "007", "1.234.567"},
	}
	columns := make([]int, 2+random.IntN(3))
	for i := range columns {
		columns[i] = random.IntN(len(kinds))
	}
	sums, line := make([]float64, len(columns)), make([]string, len(columns))
	text, rarity := strings.Repeat("h;", len(columns)-1)+"h\n", 20<<random.IntN(6)
	for range random.IntN(300) {
		isTotal, isBlank := random.IntN(rarity) == 0, random.IntN(rarity) == 0
		for i, kind := range columns {
			if random.IntN(rarity) == 0 {
				kind = random.IntN(len(kinds))
			}
			switch line[i] = kinds[kind][random.IntN(len(kinds[kind]))]; {
			case isBlank:
				line[i] = ""
			case isTotal && sums[i] != 0:
				line[i] = fmt.Sprintf("%.3f0", sums[i])
			case isTotal:
				line[i] = []string{"", "Total"}[random.IntN(2)]
			case line[i] != "":
				n, _, _ := numberIn([]byte(line[i]))
				sums[i] += n.point
			}
		}
		text += strings.Join(line, ";") + "\n"
	}
	return text
}

func TestASurveyDecidesAlikeByGridsAndByRecords(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	totals := 0
	for range 1500 {
		text, units := []byte(randomLedger(random)), 2*random.IntN(2)
		decide := func(addAll func(*survey, *scanner)) string {
			s := new(scanner)
			if found, err := s.seekHeader(text, start{delimiter: ';', line: 1}); !found {
				t.Fatal(err)
			}
			v := newSurvey(s, units)
			addAll(v, s)
			v.finish()
			decided := fmt.Sprintf("%d rows, %+v, %+v", v.rows, v.shape(), v.passed)
			// The sums must agree to the last bit, which decides on the total of a column whose numbers nearly cancel out.
			return decided + fmt.Sprintf(", %+v", v.columns)
		}
		want := decide(func(v *survey, s *scanner) {
			for s.scanRecord() {
				v.add(s, int64(s.number))
			}
		})
		if got := decide((*survey).addAll); got != want {
			t.Fatalf("%s\ngot  %s\nwant %s", text, got, want)
		}
		again := decide(func(v *survey, s *scanner) { // A cutter comes again to the records that it could not yet take.
			first := *s
			for n := random.IntN(100); n > 0 && first.scanRecord(); n-- {
				v.add(&first, int64(first.number))
			}
			v.addAll(s)
		})
		if again != want {
			t.Fatalf("%s\nwith some records twice: %s\nwant %s", text, again, want)
		}
		totals += strings.Count(want, passedTotal)
	}
	if totals < 100 {
		t.Errorf("the tables had only %d totals", totals)
	}
}
