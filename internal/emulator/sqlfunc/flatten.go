package sqlfunc

import (
	"regexp"
	"strconv"
	"strings"

	val "github.com/sluice/sluice/internal/emulator/sqlvalue"
)

func init() {
	// $FLATTEN(input, path, outer, recursive, mode) gives a line for each row:
	// key, path, index, value and, when recursive, its container, separated by
	// tabs. Each is JSON, which holds neither separator, or empty for NULL.
	define("$FLATTEN", "jtbbt", text, flatten).seesNulls = true
}

type flattener struct {
	lines     []string
	recursive bool
	mode      string
}

func flatten(c *Call, a values) (any, error) {
	path, _ := a[1].(string)
	mode, _ := a[4].(string)
	f := flattener{recursive: a.flag(3), mode: strings.ToUpper(mode)}
	if f.mode != "BOTH" && f.mode != "OBJECT" && f.mode != "ARRAY" {
		return nil, invalid(c, "MODE")
	}
	if a[0] != nil {
		root, err := getPath(c, a.json(0), path)
		if err != nil {
			return nil, err
		}
		if root != nil {
			f.expand(root.(val.JSON), path)
		}
	}
	switch {
	case len(f.lines) > 0:
		return strings.Join(f.lines, "\n"), nil
	case a.flag(2):
		return "", nil
	}
	return nil, nil
}

var plainKey = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_$]*$`)

func (f *flattener) expand(this val.JSON, path string) {
	if f.mode != "ARRAY" {
		for key, value := range this.Members() {
			step := "['" + key + "']"
			if plainKey.MatchString(key) {
				step = "." + key
			}
			f.row(val.JSONString(key), strings.TrimPrefix(path+step, "."), "", value, this)
		}
	}
	if f.mode != "OBJECT" {
		for i, value := range this.Elements() {
			index := strconv.Itoa(i)
			f.row("", path+"["+index+"]", index, value, this)
		}
	}
}

func (f *flattener) row(key val.JSON, path, index string, value, this val.JSON) {
	if !f.recursive {
		this = ""
	}
	f.lines = append(f.lines, strings.Join([]string{string(key), string(val.JSONString(path)), index, string(value), string(this)}, "\t"))
	if f.recursive {
		f.expand(value, path)
	}
}
