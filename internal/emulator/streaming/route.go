package streaming

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/emulator/credentials"
)

// Call is a kind of call. Calls combine with | to name several.
type Call uint8

// The calls. Commit is not a request but the moment when buffered appends fall due.
const (
	Discover Call = 1 << iota
	Exchange
	Open
	Append
	Status
	Drop
	Elastic
	Commit

	ingestCalls = Open | Append | Status | Drop | Elastic
	requests    = Discover | Exchange | ingestCalls
)

func (c Call) String() string {
	var names []string
	for i, name := range [...]string{"discover", "exchange", "open", "append", "status", "drop", "elastic", "commit"} {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

type hostKind uint8

const (
	accountHost hostKind = 1 << iota
	ingestHost
)

const (
	elasticChannel = "ELASTIC"
	statusSuffix   = ":bulk-channel-status"
	schemaPath     = "databases/{database}/schemas/{schema}/"
)

// routes is searched in order. It is not an http.ServeMux, which cannot match a
// suffix of a segment and would answer a doubled slash with a redirect.
var routes = []struct {
	kind         Call
	hosts        hostKind
	method, path string
}{
	{Discover, accountHost, http.MethodGet, "/v2/streaming/hostname"},
	{Exchange, accountHost, http.MethodPost, "/oauth/token"},
	{Open, ingestHost, http.MethodPut, "/v2/streaming/" + schemaPath + "pipes/{pipe}/channels/{channel}"},
	{Drop, ingestHost, http.MethodDelete, "/v2/streaming/" + schemaPath + "pipes/{pipe}/channels/{channel}"},
	{Append, ingestHost, http.MethodPost, "/v2/streaming/data/" + schemaPath + "pipes/{pipe}/channels/{channel}/rows"},
	{Elastic, ingestHost, http.MethodPost, "/v2/streaming/data/" + schemaPath + "tables/{table}/rows"},
	{Status, ingestHost | accountHost, http.MethodPost, "/v2/streaming/" + schemaPath + "pipes/{pipe}" + statusSuffix},
}

// route sets the call's kind and target from its method and path.
func (c *call) route() error {
	status := http.StatusNotFound
	for _, r := range routes {
		names, ok := matchPath(r.path, c.request.URL.EscapedPath())
		if !ok || r.hosts&c.host == 0 {
			continue
		}
		if r.method != c.request.Method {
			status = http.StatusMethodNotAllowed
			continue
		}
		c.kind = r.kind
		c.name(names)
		return nil
	}
	return refuse(status, codeBadRequest, "This host does not serve %s on that path.", c.request.Method)
}

func (c *call) name(names map[string]string) {
	c.pipe.Database = credentials.Fold(names["database"])
	c.pipe.Schema = credentials.Fold(names["schema"])
	c.pipe.Object = credentials.Fold(names["pipe"])
	if table, ok := names["table"]; ok {
		c.pipe.Object = credentials.Fold(table)
		c.pipe = c.pipe.DefaultPipe()
		names["channel"] = elasticChannel
	}
	if name, ok := names["channel"]; ok {
		c.channel = strings.ToUpper(name)
		c.namesSent = []string{name}
	}
	if c.kind == Append && c.channel == elasticChannel {
		c.kind = Elastic
	}
}

// matchPath returns the unescaped value of each {name} in pattern.
func matchPath(pattern, path string) (map[string]string, bool) {
	if strings.Count(pattern, "/") != strings.Count(path, "/") {
		return nil, false
	}
	names := map[string]string{}
	for want := range strings.SplitSeq(pattern, "/") {
		var got string
		got, path, _ = strings.Cut(path, "/")
		name, suffix, isName := strings.Cut(want, "}")
		if !isName {
			if got != want {
				return nil, false
			}
			continue
		}
		got, ok := strings.CutSuffix(got, suffix)
		value, err := url.PathUnescape(got)
		if !ok || err != nil || value == "" {
			return nil, false
		}
		names[name[1:]] = value
	}
	return names, true
}
