//go:build !linux

package executor

import (
	"context"
	"errors"

	"postern/internal/lang/tooling"
)

var errPlatform = errors.New("tools are confined with Linux's namespaces: use a Linux machine or VM")

// Run fails on this system.
func Run(context.Context, Job) (Outcome, error) { return Outcome{}, errPlatform }

// Check fails on this system.
func Check(*tooling.Tool) error { return errPlatform }

// RunHelper has nothing to do on this system.
func RunHelper() bool { return false }
