package rowplan

import (
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/schema"
)

// survey gathers the wants of a whole batch, for Discover.
type survey struct {
	byName   map[string]*profile
	profiles []*profile // in the order first seen
	added    int
}

// nameOf returns the column that w is about. It is valid until the next call.
func (r *Runner) nameOf(w *want) []byte {
	if w.column != nil {
		r.scratch = append(r.scratch[:0], w.column.Name...)
	} else {
		r.scratch, _ = schema.AppendColumnName(r.scratch[:0], w.field.Name) // wantColumns has checked it.
	}
	return r.scratch
}

// note takes in the current row's wants: all of them, or none if they would pass the cap on columns. Such a
// row is still over the cap once the others' columns are added, so Run then refuses it.
func (s *survey) note(r *Runner) {
	unseen := 0
	for i := range r.wants {
		if w := &r.wants[i]; w.column == nil && s.byName[string(r.nameOf(w))] == nil {
			unseen++
		}
	}
	if unseen > 0 && len(r.plan.columns)+s.added+unseen > r.plan.options.MaxColumns {
		return
	}
	for i := range r.wants {
		w := &r.wants[i]
		p := s.byName[string(r.nameOf(w))]
		if p == nil {
			p = s.open(string(r.nameOf(w)), w)
		}
		if w.field.Type != format.Null {
			p.add(typed(w.field.Value, &r.caster.Arena), &r.caster)
		}
	}
}

func (s *survey) open(name string, w *want) *profile {
	p := new(profile)
	if w.column != nil {
		p = profileOf(w.column.Type)
	} else {
		s.added++
	}
	if w.field.Declared != nil {
		p.declared = new(*w.field.Declared)
	}
	p.name, s.byName[name], s.profiles = name, p, append(s.profiles, p)
	return p
}

func (s *survey) changes(plan *Plan) Changes {
	var changes Changes
	for _, p := range s.profiles {
		if p.stored == nil {
			changes.Add = append(changes.Add, schema.Column{Name: p.name, Type: p.choose(plan), Inferred: p.declared == nil})
			continue
		}
		wider := plan.columns[plan.exact[p.name]].Column
		wider.Type = p.choose(plan)
		changes.Widen = append(changes.Widen, wider)
	}
	return changes
}
