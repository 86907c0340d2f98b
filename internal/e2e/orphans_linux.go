package e2e

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a test binary that ends without its clean-ups, as it
// does on a time-out.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
