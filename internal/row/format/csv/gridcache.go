package csv

import (
	"slices"

	"github.com/sluice/sluice/internal/row/format"
)

// The limits on the grids that are kept, which then take about 1 MiB at most.
const (
	mostKeptCells = 32 << 10
	mostKeptGrids = 64
)

// A gridCache makes a scanner's grids. A batch is read three times: for its header, for its survey and for its rows.
// So the cache can keep the first grids of a text, and give them out again in the same order.
type gridCache struct {
	keeps bool
	all   []*grid
	kept  int // how many of all
	given int // how many of those have been given out since the scanner was reset
	ends  []uint32
}

// keepFromHere forgets the grids so far. Until it is called again, the scanner's text must stay the same.
func (k *gridCache) keepFromHere() { k.keeps, k.kept, k.given = true, 0, 0 }

// at returns the grid that begins at text[from], or nil if the record there is not regular. It is valid until the
// next call.
func (k *gridCache) at(text []byte, from int, form recordForm) *grid {
	if k.given < k.kept {
		if g := k.all[k.given]; int(g.starts[0]) == from && g.form == form {
			k.given++
			return g
		}
	}
	most := format.BlockRows(form.width)
	if most == 0 {
		return nil
	}
	cells := most * form.width
	k.ends = slices.Grow(k.ends[:0], cells+endsSlack)[:cells+endsSlack]
	rows := findCellEnds(text, from, form, most, k.ends)
	if rows == 0 {
		return nil
	}
	k.kept = k.given // Any others were cut in another way.
	if k.kept == len(k.all) {
		k.all = append(k.all, new(grid))
	}
	g := k.all[k.kept]
	g.fill(text, from, form, k.ends[:rows*form.width])
	if k.keeps && k.kept < min(mostKeptGrids, mostKeptCells/cells) {
		k.kept++
		k.given++
	}
	return g
}
