//go:build cgo

package duck

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/translate"
	"github.com/sluice/sluice/internal/snowsql"
)

const (
	minLag     = time.Minute
	downstream = "DOWNSTREAM"

	modeAuto        = "AUTO"
	modeFull        = "FULL"
	modeIncremental = "INCREMENTAL"
	modeAdaptive    = "ADAPTIVE"
)

// lagUnits lists the largest first.
var lagUnits = []struct {
	name   string
	length time.Duration
}{{"day", 24 * time.Hour}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}}

// parseLag returns a lag, zero for DOWNSTREAM, and the spelling that SHOW gives it.
func parseLag(text string) (time.Duration, string, error) {
	if strings.EqualFold(text, downstream) {
		return 0, downstream, nil
	}
	var lag time.Duration
	number, unit, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), " ")
	for _, u := range lagUnits {
		if n, err := strconv.ParseUint(number, 10, 32); err == nil && n < uint64(1<<62/u.length) && strings.TrimSuffix(strings.TrimSpace(unit), "s") == u.name {
			lag = time.Duration(n) * u.length
		}
	}
	for _, u := range lagUnits {
		if n := lag / u.length; lag >= minLag && lag%u.length == 0 {
			return lag, fmt.Sprintf("%d %s%s", n, u.name, either(n == 1, "", "s")), nil
		}
	}
	return 0, "", sqlerr.BadLag.Compilef("Invalid TARGET_LAG '%s'. It must be DOWNSTREAM, or seconds, minutes, hours or days making at least 60 seconds.", text)
}

func unscheduled(o *catalog.Object) bool { return o.Properties["SCHEDULER"] == "DISABLE" }

// settle checks a dynamic table's properties, and puts them in their usual spelling.
func (s *statement) settle(o *catalog.Object) (err error) {
	for key, allowed := range map[string][]string{
		"SCHEDULER": {"ENABLE", "DISABLE"}, "INITIALIZE": {"ON_CREATE", "ON_SCHEDULE"},
		"REFRESH_MODE": {modeAuto, modeFull, modeIncremental, modeAdaptive},
	} {
		if o.Properties[key] = strings.ToUpper(cmp.Or(o.Properties[key], allowed[0])); !slices.Contains(allowed, o.Properties[key]) {
			return badValue(key, o.Properties[key])
		}
	}
	lag, hasLag := o.Properties["TARGET_LAG"]
	switch o.Dynamic.Lag = 0; {
	case hasLag == unscheduled(o):
		return sqlerr.BadLag.Compilef("A dynamic table needs either TARGET_LAG or SCHEDULER = DISABLE, and not both.")
	case o.Properties["WAREHOUSE"] == "":
		return sqlerr.BadProperty.Compilef("Missing option(s): [WAREHOUSE]")
	case hasLag:
		if o.Dynamic.Lag, o.Properties["TARGET_LAG"], err = parseLag(lag); err != nil {
			return err
		}
	}
	if name := o.Properties["WAREHOUSE"]; s.cat.Get(snowsql.KindWarehouse, catalog.Path{name}) == nil {
		o.Properties["WAREHOUSE"] = strings.ToUpper(name) // It may have been given as a string.
	}
	return s.checkWarehouse(o)
}

func (t *tx) checkWarehouse(o *catalog.Object) error {
	_, err := t.cat.Inside(o).Find(snowsql.KindWarehouse, catalog.Path{o.Properties["WAREHOUSE"]}, "USAGE")
	return err
}

// compileDynamic compiles a definition with its owner's rights, and notes its sources in o.
func (t *tx) compileDynamic(o *catalog.Object, stmt *snowsql.Create) (*translate.Plan, []catalog.Column, error) {
	plan, err := t.compiler(t.cat.Inside(o)).Query(stmt.Query)
	if err != nil {
		return nil, nil, err
	}
	if plan.ReadsMetadata || len(plan.Sources) == 0 {
		return nil, nil, sqlerr.BadDynamicQuery.Compilef("A dynamic table must read at least one table, and nothing in INFORMATION_SCHEMA.")
	}
	o.Dynamic.Sources = nil
	for _, source := range plan.Sources {
		o.Dynamic.Sources = append(o.Dynamic.Sources, source.Path)
	}
	columns, err := t.queryColumns(stmt.Columns, plan.Columns)
	for i, c := range columns {
		if old := o.Column(c.Name); old != nil && old.Type == c.Type {
			columns[i].ID = old.ID
		}
	}
	return plan, columns, err
}

// obstacles returns why a query, or any view it reads, needs a full refresh: "" if it does not.
func obstacles(q *snowsql.Query, views []*catalog.Object) (reason string, err error) {
	queries, places := []*snowsql.Query{q}, []string{""}
	for _, view := range views {
		create, err := translate.Definition(view)
		if err != nil {
			return "", err
		}
		queries, places = append(queries, create.Query), append(places, " of view "+view.Path.String())
	}
	for i, q := range queries {
		for _, o := range snowsql.IncrementalObstacles(q) {
			text := fmt.Sprintf("%s (line %d%s): %s", o.Construct, o.Line, places[i], o.Remedy)
			if o.Forbidden {
				return "", sqlerr.BadDynamicQuery.Compilef("A dynamic table cannot contain %s.", text)
			}
			reason = cmp.Or(reason, "the query contains "+text)
		}
	}
	return reason, nil
}

// resolveMode decides how a definition refreshes, or says why it cannot in the mode it asks for.
func resolveMode(asked string, stmt *snowsql.Create, plan *translate.Plan) (mode, reason string, err error) {
	if reason, err = obstacles(stmt.Query, plan.Views); err != nil || asked == modeFull {
		return modeFull, "", err
	}
	for _, source := range plan.Sources {
		if source.Dynamic.Mode == modeFull && (asked == modeAuto || !hasRowIdentity(source)) {
			reason = cmp.Or(reason, "its source "+source.Path.String()+" refreshes in full")
		}
	}
	switch {
	case reason == "":
		return either(asked == modeAuto, modeAdaptive, asked), "", nil
	case asked == modeAuto:
		return modeFull, "FULL was selected because " + reason + ".", nil
	}
	return "", "", sqlerr.NotIncremental.Compilef("Dynamic table cannot use REFRESH_MODE = %s, because %s.", asked, reason)
}

// hasRowIdentity reports whether changes can be read from a table that refreshes
// in full: it has a frozen region, or its query implies a unique key.
func hasRowIdentity(o *catalog.Object) bool {
	create, err := translate.Definition(o)
	return err == nil && (create.FrozenWhere != nil || create.Query.HasDerivedKey())
}

// defineDynamic gives o the definition in stmt, whose properties it already has, and puts it in the catalog.
func (s *statement) defineDynamic(o *catalog.Object, stmt *snowsql.Create) error {
	if err := s.settle(o); err != nil {
		return err
	}
	plan, columns, err := s.compileDynamic(o, stmt)
	if err != nil {
		return err
	}
	o.Columns, o.Source, o.ClusterBy = columns, stmt.Source, ""
	if o.Dynamic.Mode, o.Dynamic.ModeReason, err = resolveMode(o.Properties["REFRESH_MODE"], stmt, plan); err != nil {
		return err
	}
	if stmt.FrozenWhere != nil {
		if _, err := s.Filter(o, stmt.FrozenWhere); err != nil {
			return err
		}
	}
	s.cat.Put(o)
	return cmp.Or(s.cluster(o, stmt.ClusterBy), s.trackChanges(o, plan.Sources), s.checkGraph(o))
}

// trackChanges turns change tracking on for the base tables, which only their owner can do.
func (s *statement) trackChanges(o *catalog.Object, sources []*catalog.Object) error {
	return forEach(sources, func(source *catalog.Object) error {
		if source.Kind != snowsql.KindTable || source.Is("CHANGE_TRACKING") || o.Dynamic.Mode == modeFull {
			return nil
		}
		if !s.View.Can(catalog.Ownership, source) {
			return sqlerr.Privileges.Errorf("SQL access control error:\nChange tracking is off for '%s'. Its owner must run ALTER TABLE ... SET CHANGE_TRACKING = TRUE.", source.Path)
		}
		s.edit(source).Properties["CHANGE_TRACKING"] = "TRUE"
		return nil
	})
}

// checkGraph refuses a cycle through o, and a lag shorter than one upstream, on either side of o.
func (s *statement) checkGraph(o *catalog.Object) error {
	for _, table := range s.cat.List(snowsql.KindDynamicTable, catalog.Path{}) {
		for _, up := range upstreams(s.cat, table, nil) {
			switch {
			case up != o && table != o:
			case up == table:
				return sqlerr.BadDynamicQuery.Compilef("Dynamic table '%s' would depend on itself.", o.Path)
			case table.Dynamic.Lag != 0 && table.Dynamic.Lag < up.Dynamic.Lag:
				return sqlerr.BadLag.Compilef("Dynamic table '%s' has a target lag of %s, shorter than the %s of '%s', which it reads.",
					table.Path, table.Properties["TARGET_LAG"], up.Properties["TARGET_LAG"], up.Path)
			}
		}
	}
	return nil
}

func (s *statement) createDynamic(o *catalog.Object, stmt *snowsql.Create) error {
	if err := s.defineDynamic(o, stmt); err != nil {
		return err
	}
	if err := s.createStorage(o); err != nil || o.Properties["INITIALIZE"] == "ON_SCHEDULE" {
		return err
	}
	return forEach(refreshOrder(s.cat, o), func(table *catalog.Object) error {
		if err := s.View.Require("OPERATE", table); err != nil {
			return err
		}
		_, err := s.refresh(table, triggerCreation)
		return err
	})
}

// redefineDynamic is CREATE OR ALTER on a table that exists. It starts no refresh.
func (s *statement) redefineDynamic(old *catalog.Object, stmt *snowsql.Create) error {
	o := old.Clone()
	o.Properties = map[string]string{}
	if err := setProperties(o, stmt.Properties); err != nil {
		return err
	}
	if err := s.defineDynamic(o, stmt); err != nil {
		return err
	}
	if o.Properties["REFRESH_MODE"] == modeAuto && old.Properties["REFRESH_MODE"] == modeAuto && old.Dynamic.Mode == modeFull {
		o.Dynamic.Mode, o.Dynamic.ModeReason = modeFull, old.Dynamic.ModeReason // AUTO is settled at creation.
	}
	if o.Transient != stmt.Transient {
		return sqlerr.BadDynamicQuery.Compilef("CREATE OR ALTER cannot change whether a dynamic table is transient.")
	}
	kept := slices.DeleteFunc(slices.Clone(old.Columns), func(c catalog.Column) bool { return o.Column(c.Name) == nil })
	for i, c := range kept {
		if now := o.Columns[i]; now.Name != c.Name {
			return sqlerr.BadDynamicQuery.Compilef("CREATE OR ALTER cannot reorder columns, and adds them only at the end: found %s where %s was.", now.Name, c.Name)
		} else if now.Type != c.Type {
			return sqlerr.BadTypeChange.Compilef("CREATE OR ALTER cannot change column %s from type %s to %s.", c.Name, c.Type, now.Type)
		}
	}
	if err := forEach(o.Columns[len(kept):], func(c catalog.Column) error { return s.addStoredColumn(o, c) }); err != nil {
		return err
	}
	return forEach(old.Columns, func(c catalog.Column) error {
		if o.Column(c.Name) != nil {
			return nil
		}
		return s.dropStoredColumn(o, c)
	})
}

// alterDynamic checks o after ALTER has set or unset its properties.
func (s *statement) alterDynamic(o *catalog.Object, stmt *snowsql.Alter) error {
	for _, key := range []string{"REFRESH_MODE", "INITIALIZE"} {
		if stmt.Properties.Get(key) != nil || slices.Contains(stmt.Names, key) {
			return sqlerr.BadProperty.Compilef("ALTER cannot change %s.", key)
		}
	}
	if strings.EqualFold(stmt.Properties.Text("SCHEDULER"), "DISABLE") && stmt.Properties.Get("TARGET_LAG") == nil {
		delete(o.Properties, "TARGET_LAG")
	}
	return cmp.Or(s.settle(o), s.checkGraph(o))
}
