// Package testlab builds networks with real servers for the tests, the
// benchmarks, the demo and the self-test. It must never have a route out: everything
// happens in namespaces that it made, so a broken guard reaches nothing.
package testlab

import (
	"errors"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"postern/internal/sandbox"
)

// sealedName is the name under which the program runs again inside the seal.
const sealedName = "sealed-lab"

// Sealed reports whether this process is the one that Seal started.
func Sealed() bool { return os.Args[0] == sealedName && os.Getpid() == 1 }

// Seal runs this program again, with the same arguments, as root of new user,
// network, mount and process namespaces, and returns its exit status. Nothing
// that it starts can outlive it.
func Seal() (int, error) {
	again := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{sealedName}, os.Args[1:]...),
		Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: sandbox.SameUser(),
	}
	attributes := again.SysProcAttr
	attributes.Cloneflags |= unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID
	attributes.Pdeathsig = unix.SIGKILL
	if os.Geteuid() != 0 {
		attributes.UidMappings[0].ContainerID, attributes.GidMappings[0].ContainerID = 0, 0
	}
	if err := again.Start(); err != nil {
		return 1, sandbox.ExplainNamespaces(errors.Unwrap(err))
	}
	if err := again.Wait(); !again.ProcessState.Exited() {
		return 1, err
	}
	return again.ProcessState.ExitCode(), nil
}

// FinishSeal is called inside the seal: the mounts become this process's own,
// /proc shows its own processes, and the host's daemons are out of sight.
func FinishSeal() error {
	if !Sealed() {
		return errors.New("a lab must be sealed first")
	}
	err := errors.Join(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID, "mode=755"))
	if err != nil {
		return sandbox.ExplainNamespaces(err)
	}
	return nil
}

// Install finishes the seal, and makes a folder with this program as postern and a policy as lab.hcl.
func Install(folder, policy string) error {
	program, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = FinishSeal()
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(folder+"/postern", program, 0o700), os.WriteFile(folder+"/lab.hcl", []byte(policy), 0o600))
}
