package catalog

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/snowsql"
)

// Roles that every account has. Both administrators may do anything, which is
// more than SYSADMIN may in Snowflake.
const (
	AccountAdmin = "ACCOUNTADMIN"
	SysAdmin     = "SYSADMIN"
	Public       = "PUBLIC"
)

// Ownership is the privilege that an object's owner has, and that implies all others.
const Ownership = "OWNERSHIP"

// Grant gives a role a privilege on the object that holds it or, with Future,
// on each object of that kind later made inside it.
type Grant struct {
	Role      string       `json:"role"`
	Privilege string       `json:"privilege"`
	Future    snowsql.Kind `json:"future,omitempty"`
}

// Roles returns the given roles, PUBLIC, and all those granted to any of them.
func (c *Catalog) Roles(roles ...string) []string {
	var all []string
	for queue := append([]string{Public}, roles...); len(queue) > 0; queue = queue[1:] {
		if o := c.Get(snowsql.KindRole, Path{queue[0]}); o != nil && !slices.Contains(all, queue[0]) {
			all, queue = append(all, queue[0]), append(queue, o.Roles...)
		}
	}
	return all
}

// View is the catalog as one role sees it from one schema.
type View struct {
	*Catalog
	Role string
	// Current is the database and schema that complete a partial name.
	Current Path
	roles   []string
}

// As returns the view of a role.
func (c *Catalog) As(role, database, schema string) View {
	return View{Catalog: c, Role: role, Current: Path{database, schema}, roles: c.Roles(role)}
}

// Inside returns the view from which o's own definition is compiled: its owner's, in its schema.
func (c *Catalog) Inside(o *Object) View { return c.As(o.Owner, o.Path[0], o.Path[1]) }

// Holds reports whether the view's role is this one or inherits it.
func (v View) Holds(role string) bool { return slices.Contains(v.roles, role) }

// Can reports whether the role has the privilege on o. The empty privilege means any.
func (v View) Can(privilege string, o *Object) bool {
	return v.Holds(AccountAdmin) || v.Holds(SysAdmin) || v.Holds(o.Owner) ||
		slices.ContainsFunc(o.Grants, func(g Grant) bool {
			return g.Future == "" && (privilege == "" || g.Privilege == privilege) && v.Holds(g.Role)
		})
}

// Require refuses a role that lacks the privilege on o.
func (v View) Require(privilege string, o *Object) error {
	if v.Can(privilege, o) {
		return nil
	}
	return sqlerr.Privileges.Errorf("SQL access control error:\nInsufficient privileges to operate on %s '%s': role %s needs %s.",
		strings.ToLower(string(o.Kind)), o.Path, v.Role, privilege)
}

// Complete fills in what a name leaves to the current database and schema.
func (v View) Complete(kind snowsql.Kind, parts []string) (Path, error) {
	var path Path
	missing := Depth(kind) - len(parts)
	switch {
	case missing < 0 || slices.Contains(parts, ""):
		return path, sqlerr.Syntax.Compilef("'%s' is not the name of a %s.", strings.Join(parts, "."), strings.ToLower(string(kind)))
	case missing >= 1 && v.Current[0] == "":
		return path, sqlerr.NoDatabase.Errorf("This session does not have a current database. Call 'USE DATABASE', or use a qualified name.")
	case missing >= 2 && v.Current[1] == "":
		return path, sqlerr.NoSchema.Errorf("This session does not have a current schema. Call 'USE SCHEMA', or use a qualified name.")
	}
	copy(path[:], v.Current[:missing])
	copy(path[missing:], parts)
	return path, nil
}

// Container returns the account, database or schema that holds, or would hold, an object.
func (v View) Container(kind snowsql.Kind, path Path) (*Object, error) {
	switch Depth(kind) {
	case 2:
		return v.Find(snowsql.KindDatabase, Path{path[0]}, "USAGE")
	case 3:
		return v.Find(snowsql.KindSchema, Path{path[0], path[1]}, "USAGE")
	}
	return v.Get(snowsql.KindAccount, Path{}), nil
}

// Find returns an object on which the role has the privilege, inside containers
// that it may use. A missing grant gives the same error as a missing object.
func (v View) Find(kind snowsql.Kind, path Path, privilege string) (*Object, error) {
	if _, err := v.Container(kind, path); err != nil {
		return nil, err
	}
	if o := v.Get(kind, path); o != nil && (v.Can(privilege, o) || kind == snowsql.KindRole) {
		return o, nil
	}
	code := sqlerr.ContainerNotFound
	if keyOf(kind, path).namespace == snowsql.KindTable {
		code = sqlerr.NotFound
	}
	return nil, code.Compilef("%s '%s' does not exist or not authorized.", Title(kind), path)
}

// Visible is List without the objects that the role cannot see.
func (v View) Visible(kind snowsql.Kind, container Path) []*Object {
	return slices.DeleteFunc(v.List(kind, container), func(o *Object) bool {
		_, err := v.Find(o.Kind, o.Path, "")
		return err != nil
	})
}

// Title spells a kind as the first word of a sentence.
func Title(kind snowsql.Kind) string { return string(kind[:1]) + strings.ToLower(string(kind[1:])) }
