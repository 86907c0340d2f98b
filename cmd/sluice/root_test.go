package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestMistakesExitWithOneAndSayWhatToDo(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"sq1":                         "Did you mean this?\n\tsql",
		"sql --fromat json x":         "See `sluice sql --help`.",
		"sql SELECT 1":                "in quotes",
		"sql x --format xml":          "table, csv or json",
		"sql ;":                       "the query is empty",
		"sql x":                       "Name a configuration with --config",
		"sql x --config missing.yaml": "missing.yaml",
		"version --log-level chatty":  "debug, info, warn or error",
		"emulator --chaos 0":          "a seed of 1 or more",
		"dlq purge s --yes --code=":   "it is empty",
	} {
		var stdout, stderr strings.Builder
		code := run(t.Context(), strings.Fields(line), strings.NewReader(""), &stdout, &stderr)
		if code != exitFailure || stdout.Len() > 0 || !strings.HasPrefix(stderr.String(), "sluice: ") || !strings.Contains(stderr.String(), want) {
			t.Errorf("sluice %s: exit %d, stdout %q, stderr %q; want %q", line, code, &stdout, &stderr, want)
		}
	}
}

func TestDefaultConfigurationFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir(defaultDataDir, 0o700); err != nil {
		t.Fatal(err)
	}
	const account = "snowflake: {account: a, user: u, token: t}"
	for _, step := range []struct {
		file, text string
		want       []string
	}{
		{defaultConnectionFile, account, []string{defaultConnectionFile}},
		{defaultConfigFile, "streams: {a: {}}", []string{defaultConfigFile, defaultConnectionFile}},
		{defaultConfigFile, account, []string{defaultConfigFile}},
		// A broken account must be reported, not replaced by the local one.
		{defaultConfigFile, "snowflake: {account: '${NO_SUCH_VARIABLE}'}", []string{defaultConfigFile}},
	} {
		if err := os.WriteFile(step.file, []byte(step.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := new(configFlag).paths(); err != nil || !slices.Equal(got, step.want) {
			t.Errorf("with %q in %s: got %v, %v; want %v", step.text, step.file, got, err, step.want)
		}
	}
}

func TestPrintedCommandsFindThisProgramAgain(t *testing.T) {
	t.Chdir("../..")
	root, _ := os.Getwd()
	installed := filepath.Join(t.TempDir(), "sluice")
	if err := os.WriteFile(installed, nil, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", filepath.Dir(installed))
	for self, want := range map[string]string{
		installed:                        "sluice",
		"/opt/my tools/sluice":           "'/opt/my tools/sluice'",
		"/tmp/go-build1/b001/exe/sluice": "go run -C " + shellWord(root) + " ./cmd/sluice",
	} {
		if got := commandFor(self); got != want {
			t.Errorf("%s is started by %s, want %s", self, got, want)
		}
	}
}

func TestShellWordsSurviveTheShell(t *testing.T) {
	for _, word := range []string{"/a/b.yaml", "", "two words", `it's "$HOME" * \ ! ~`} {
		if got, err := exec.Command("sh", "-c", "printf %s "+shellWord(word)).Output(); err != nil || string(got) != word {
			t.Errorf("%q came back as %q, %v", word, got, err)
		}
	}
}
