package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func printed(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if code := run(t.Context(), args, strings.NewReader(""), &stdout, &stderr); code != exitOK {
		t.Fatalf("sluice %s: exit %d: %s", args, code, &stderr)
	}
	return stdout.String()
}

// helpSection returns the lines under a heading of a command's help.
func helpSection(help, heading string) string {
	_, rest, _ := strings.Cut(help, "\n"+heading+":\n")
	body, _, _ := strings.Cut(rest, "\n\n")
	return body
}

func TestEveryCommandsHelpHasAnExampleWithItsOwnFlags(t *testing.T) {
	var visit func(line string)
	visit = func(line string) {
		help := printed(t, append(strings.Fields(line)[1:], "--help")...)
		examples, children := helpSection(help, "Examples"), helpSection(help, "Available Commands")
		uses := regexp.MustCompile(line+`\b[^|#\n]*`).FindAllString(examples, -1)
		if len(uses) == 0 {
			t.Errorf("%s --help shows no example of that command", line)
		}
		for child := range strings.Lines(children) {
			visit(line + " " + strings.Fields(child)[0])
		}
		if children != "" {
			return
		}
		flags := helpSection(help, "Flags") + "\n" + helpSection(help, "Global Flags")
		for _, flag := range regexp.MustCompile(` --[a-z-]+`).FindAllString(strings.Join(uses, "\n"), -1) {
			if !strings.Contains(flags, flag+" ") {
				t.Errorf("the example of %s uses%s, which it does not have", line, flag)
			}
		}
	}
	visit("sluice")
}

func TestCompletionOffersCommandsFlagsAndValues(t *testing.T) {
	for line, want := range map[string]string{
		"se":                  "serve",
		"dlq rep":             "replay",
		"init --ware":         "--warehouse",
		"serve --log-level w": "warn",
		"status --format j":   "json",
		"sql --format c":      "csv",
	} {
		if got := printed(t, strings.Fields("__completeNoDesc "+line)...); !strings.Contains(got, want+"\n") {
			t.Errorf("sluice %s<TAB> offers %q, not %s", line, got, want)
		}
	}
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip(err)
	}
	bash := exec.Command("bash", "-e")
	bash.Stdin = strings.NewReader(printed(t, "completion", "bash") + "\ncomplete -p sluice")
	if output, err := bash.CombinedOutput(); err != nil {
		t.Errorf("bash does not take the script: %v\n%s", err, output)
	}
}
