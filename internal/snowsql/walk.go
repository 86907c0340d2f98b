package snowsql

import "reflect"

// Walk calls visit for n and then, unless it returns false, for each node
// under n, in the order of their fields. A nil n is skipped.
func Walk(n Node, visit func(Node) bool) {
	walk(reflect.ValueOf(n), 1, func(n Node, _ int) bool { return visit(n) })
}

// walk goes by reflection, so that a field added to the tree cannot be missed.
func walk(v reflect.Value, depth int, visit func(n Node, depth int) bool) {
	switch v.Kind() {
	case reflect.Interface:
		walk(v.Elem(), depth, visit)
	case reflect.Slice:
		for i := range v.Len() {
			walk(v.Index(i), depth, visit)
		}
	case reflect.Pointer:
		if n, ok := v.Interface().(Node); !ok || v.IsNil() || !visit(n, depth) {
			return
		}
		for i := range v.Elem().NumField() {
			walk(v.Elem().Field(i), depth+1, visit)
		}
	default:
	}
}
