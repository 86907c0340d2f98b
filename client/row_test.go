package client

import (
	"encoding/json"
	"net"
	"testing"
)

func TestBytesInARowGoAsHex(t *testing.T) {
	deadbeef := []byte{0x75, 0xe6, 0x9d, 0x6d, 0xe7, 0x9f} // That is their base64, and also hex.
	type digest []byte
	type inner struct {
		Sum  digest
		Text []byte `json:"shadowed"`
	}
	type absent struct{ Lost []byte }
	type row struct {
		inner
		*absent
		Nested  map[string][]byte `json:"nested"`
		Key     []byte            `json:"key,omitempty"`
		Text    string
		Pointer *[]byte
		Any     any
		Hidden  []byte `json:"-"`
		None    []byte
		Raw     json.RawMessage
		IP      net.IP
	}
	for want, given := range map[string]any{
		`{"a":"75e69d6de79f","b":"deadbeef","c":null}`: map[string]any{"a": deadbeef, "b": "deadbeef", "c": nil},
		`{"\u003c":"01","empty":""}`:                   map[string][]byte{"<": {1}, "empty": {}},
		`{"Sum":"ff","shadowed":"d76df8","nested":{"key":"deadbeef"},"key":"75e69d6de79f","Text":"deadbeef","Pointer":"75e69d6de79f","Any":"0102",` +
			`"None":null,"Raw":"AQ==","IP":"127.0.0.1"}`: &row{
			inner: inner{digest{0xff}, []byte{0xd7, 0x6d, 0xf8}}, Nested: map[string][]byte{"key": deadbeef}, Key: deadbeef, Text: "deadbeef", Pointer: &deadbeef,
			Any: []byte{1, 2}, Hidden: deadbeef, Raw: json.RawMessage(`"AQ=="`), IP: net.IPv4(127, 0, 0, 1),
		},
	} {
		if got, err := encodeRow(given); err != nil || string(got) != want {
			t.Errorf("got %s, %v\nwant %s", got, err, want)
		}
	}
}
