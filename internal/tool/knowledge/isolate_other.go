//go:build !linux

package knowledge

import (
	"errors"
	"syscall"
)

var errNotLinux = errors.New("only Linux can confine the process that opens a snapshot")

func isolation() (*syscall.SysProcAttr, error) { return nil, errNotLinux }

func lockDown() error { return errNotLinux }
