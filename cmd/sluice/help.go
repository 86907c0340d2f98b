package main

import (
	"strings"

	"github.com/spf13/cobra"
)

var completionExamples = map[string]string{
	"bash":       "  source <(sluice completion bash)",
	"zsh":        "  source <(sluice completion zsh)",
	"fish":       "  sluice completion fish | source",
	"powershell": "  sluice completion powershell | Out-String | Invoke-Expression",
}

// finishHelp gives examples to the commands that cobra adds and to those that
// only group others. Call it last: the completion command keeps root's output.
func finishHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		var lent []string
		for _, child := range cmd.Commands() {
			visit(child)
			first, _, _ := strings.Cut(child.Example, "\n")
			lent = append(lent, first)
		}
		switch {
		case cmd.Example != "":
		case cmd.Name() == "help":
			cmd.Example = "  sluice help dlq replay"
		case cmd.Parent().Name() == "completion":
			cmd.Example = completionExamples[cmd.Name()]
		default:
			cmd.Example = strings.Join(lent, "\n")
		}
	}
	visit(root)
	completeWith(root, "log-level", "debug", "info", "warn", "error")
	completeWith(root, "log-format", "text", "json")
}

// completeWith has the shell offer words, rather than file names, for a flag.
func completeWith(cmd *cobra.Command, flag string, words ...string) {
	if err := cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)); err != nil {
		panic(err)
	}
}
