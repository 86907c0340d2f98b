package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w./:@+-]+$`)

// shellWord quotes word, if need be, for a POSIX shell.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// selfCommand returns shell words that start this program from any folder.
func selfCommand() string {
	self, err := os.Executable()
	if err != nil {
		return "sluice"
	}
	return commandFor(self)
}

func commandFor(self string) string {
	if found, err := exec.LookPath("sluice"); err == nil && sameFile(found, self) {
		return "sluice"
	}
	// `go run` leaves its binary in a temporary or cache folder.
	if here, err := os.Getwd(); err == nil && strings.Contains(self, "go-build") && exists(filepath.Join(here, "cmd", "sluice", "main.go")) {
		return "go run -C " + shellWord(here) + " ./cmd/sluice"
	}
	return shellWord(self)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
