package auth

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"time"
)

// keyPrefix lets people and secret scanners tell what a leaked key is.
const keyPrefix = "sluice_"

// Key is an API key as its file holds it. The secret is 256 random bits, so a
// slow hash would add nothing.
type Key struct {
	Name string `json:"name"`
	// ID ties tokens to this key, and not to a later one of the same name.
	ID      string    `json:"id"`
	SHA256  string    `json:"sha256"`
	Created time.Time `json:"created"`
	Scope
	Limits
}

type keysFile struct {
	Keys []Key `json:"keys"`
}

var (
	keyName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}$`)
	keyHash = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func (k *Key) normalize() error {
	switch {
	case !keyName.MatchString(k.Name):
		return errors.New("a key's name is 1 to 128 letters, digits and _ . @ -, and starts with a letter or a digit")
	case k.ID == "" || !keyHash.MatchString(k.SHA256):
		return errors.New("the id or the hash is missing")
	case k.RequestsPerSecond < 0 || k.BytesPerSecond < 0:
		return errors.New("a quota cannot be negative; leave it out for no limit")
	}
	return k.Scope.normalize()
}

// ListKeys returns the keys at path. A file that is not there holds none.
func ListKeys(path string) ([]Key, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the keys: %w", err)
	}
	return parseKeys(path, text)
}

// parseKeys is strict: a limit that was misspelt, or that a later version
// wrote, must not be taken for no limit.
func parseKeys(path string, text []byte) ([]Key, error) {
	damaged := func(cause error) error {
		return fmt.Errorf("%s is not a whole keys file: %w; restore it, or move it aside and make the keys again", path, cause)
	}
	var file keysFile
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return nil, nil // As left by touch.
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		return nil, damaged(err)
	}
	if decoder.InputOffset() < int64(len(text)) {
		return nil, damaged(errors.New("something follows its end"))
	}
	seen := map[string]bool{}
	for i := range file.Keys {
		key := &file.Keys[i]
		if err := key.normalize(); err != nil {
			return nil, damaged(fmt.Errorf("key %d: %w", i+1, err))
		}
		for _, label := range []string{"name " + key.Name, "id " + key.ID, "hash " + key.SHA256} {
			if seen[label] {
				return nil, damaged(fmt.Errorf("key %d repeats the name, id or hash of another", i+1))
			}
			seen[label] = true
		}
	}
	return file.Keys, nil
}

// CreateKey adds a key to the file at path, and returns its secret once that
// is durable.
func CreateKey(path, name string, scope Scope, limits Limits) (secret string, err error) {
	secret = keyPrefix + randomHex(32)
	hash := sha256.Sum256([]byte(secret))
	key := Key{
		Name: name, ID: randomHex(8), SHA256: hex.EncodeToString(hash[:]),
		Created: time.Now().UTC().Truncate(time.Second), Scope: scope, Limits: limits,
	}
	if err := key.normalize(); err != nil {
		return "", err
	}
	err = editKeys(path, func(keys []Key) ([]Key, error) {
		if slices.ContainsFunc(keys, func(k Key) bool { return k.Name == name }) {
			return nil, fmt.Errorf("there is already a key named %s; choose another name, or revoke it first", name)
		}
		return append(keys, key), nil
	})
	if err != nil {
		return "", err
	}
	return secret, nil
}

// RevokeKey removes a key from the file at path.
func RevokeKey(path, name string) error {
	return editKeys(path, func(keys []Key) ([]Key, error) {
		i := slices.IndexFunc(keys, func(k Key) bool { return k.Name == name })
		if i < 0 { // The name is not repeated: it may be a secret given by mistake.
			return nil, fmt.Errorf("%s has no key of that name; sluice key list shows the names", path)
		}
		return slices.Delete(keys, i, i+1), nil
	})
}

func editKeys(path string, edit func([]Key) ([]Key, error)) error {
	return underLock(path, func(path string) error {
		keys, err := ListKeys(path)
		if err != nil {
			return err
		}
		if keys, err = edit(keys); err != nil {
			return err
		}
		text, err := json.MarshalIndent(keysFile{keys}, "", "  ")
		if err != nil {
			return err
		}
		return replaceFile(path, append(text, '\n'))
	})
}

func randomHex(size int) string {
	b := make([]byte, size)
	rand.Read(b)
	return hex.EncodeToString(b)
}
