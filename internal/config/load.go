package config

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
)

// Load reads the files in order, later ones winning key by key. The snowflake
// section may be absent, since not every command needs an account. Keys,
// tokens and certificates are named here but read only when they are used.
func Load(paths ...string) (*Config, error) {
	merged := &node{kind: mapping}
	for _, path := range paths {
		file, err := readFile(path)
		if err != nil {
			return nil, err
		}
		merged.pos = file.pos
		dropReplacedCredential(merged.get("snowflake"), file.get("snowflake"))
		merged.merge(file)
	}
	cfg := Default()
	c := checker{node: merged, pos: merged.pos, problems: new([]error)}
	decode(c, reflect.ValueOf(cfg).Elem())
	if err := c.err(); err != nil {
		return nil, err
	}
	return cfg, nil
}

func readFile(path string) (*node, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	if text, err = toUTF8(text); err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	root, err := parseFile(path, string(text))
	if err != nil {
		return nil, err
	}
	return root, foldStreamNames(root.get("streams"))
}

// foldStreamNames runs before merging, so that files may differ in case.
func foldStreamNames(streams *node) error {
	if streams == nil || streams.kind != mapping {
		return nil
	}
	seen := map[string]position{}
	for _, stream := range streams.children {
		stream.key = strings.ToLower(stream.key)
		if first, ok := seen[stream.key]; ok {
			return fmt.Errorf("%s: stream %q is already declared at line %d, and case does not count: keep one", stream.pos, stream.key, first.line)
		}
		seen[stream.key] = stream.pos
	}
	return nil
}

var credentialKeys = []string{"private_key_file", "private_key", "token", "token_file"}

// dropReplacedCredential treats the ways of giving a credential as one key, so
// that a later file's token wins over an earlier file's private key.
func dropReplacedCredential(earlier, later *node) {
	if slices.ContainsFunc(credentialKeys, func(key string) bool { return !later.get(key).isEmpty() }) {
		earlier.remove(credentialKeys...)
	}
}
