//go:build !linux

package e2e

import "os/exec"

func dieWithParent(*exec.Cmd) {}
