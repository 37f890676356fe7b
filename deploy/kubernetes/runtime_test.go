//go:build linux && kubernetes

package kubernetes

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/lab/testlab"
	"postern/internal/net/netns"
)

// This file stands in for the container runtime and the pod network.

// placed is a stored pod that has been given a network.
type placed struct {
	pod
	network *netns.Thread
	address string
}

func (c *cluster) place(t *testing.T, p pod) placed {
	network, err := netns.New()
	check(t, err)
	t.Cleanup(network.Close)
	c.links++
	end := func(name string, host byte) netns.End {
		return netns.End{
			Name: name, MAC: net.HardwareAddr{2, 0, 0, 1, byte(c.links), host},
			Addresses: []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.244.%d.%d/30", c.links, host))},
		}
	}
	outer, inner := end(fmt.Sprint("pod", c.links), 1), end("eth0", 2)
	inner.Route = true
	check(t, c.Host.Do(func() error { return netns.Connect(outer, network, inner) }))
	return placed{p, network, inner.Addresses[0].Addr().String()}
}

func (p pod) port(t *testing.T, name string) int {
	t.Helper()
	for _, declared := range p.Spec.Containers[0].Ports {
		if declared.Name == name {
			return declared.ContainerPort
		}
	}
	t.Fatalf("%s has no port named %q", p.Metadata.Name, name)
	return 0
}

// command prepares a program to run with the pod's user and variables.
func (p pod) command(name string, args ...string) *exec.Cmd {
	command := exec.Command(name, args...)
	command.Dir, command.Env = "/", []string{}
	for _, variable := range p.Spec.Containers[0].Env {
		command.Env = append(command.Env, variable.Name+"="+variable.Value)
	}
	return asUser(command, p.Spec.SecurityContext.RunAsUser, p.Spec.SecurityContext.RunAsGroup)
}

// replica is a running pod of the Deployment.
type replica struct {
	placed
	root    string
	process *exec.Cmd
	logs    sync.WaitGroup
	exited  chan error
}

const roots = "/etc/ssl/certs/ca-certificates.crt"

// start runs a pod in a read-only root that holds only its image and its volumes.
func (c *cluster) start(t *testing.T, p pod) *replica {
	r := &replica{placed: c.place(t, p), root: "/run/pods/" + p.Metadata.Name, exited: make(chan error, 1)}
	for _, folder := range []string{"/proc", "/dev"} {
		check(t, os.MkdirAll(r.root+folder, 0o755))
	}
	check(t, unix.Mount(r.root, r.root, "", unix.MS_BIND, ""))
	entrypoint := r.unpackImage(t)
	stored := list[configMap](t, c, p.Metadata.Namespace, "configmaps")
	for _, s := range list[secret](t, c, p.Metadata.Namespace, "secrets") {
		stored = append(stored, configMap{s.Metadata, map[string]string{}})
		for key, value := range s.Data {
			stored[len(stored)-1].Data[key] = string(value)
		}
	}
	r.mountVolumes(t, stored)
	// The lab's servers have no public certificate, so theirs joins the image's roots.
	write(t, r.root+roots, read(t, r.root+roots)+read(t, labCertificate))
	write(t, r.root+"/etc/resolv.conf", "search postern.svc.cluster.local\nnameserver "+testlab.ResolverAddress+"\noptions ndots:5\n")
	check(t, os.Symlink("/proc/self/fd/1", r.root+"/dev/stdout"))
	check(t, unix.Mount("/proc", r.root+"/proc", "", unix.MS_BIND|unix.MS_REC, ""))
	check(t, unix.Mount("", r.root, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, ""))

	if command := p.Spec.Containers[0].Command; command != nil {
		entrypoint = command
	}
	r.process = r.exec(slices.Concat(entrypoint, p.Spec.Containers[0].Args)...)
	stdout, stderr := r.logTo(t, ".out"), r.logTo(t, ".err")
	defer stdout.Close()
	defer stderr.Close()
	r.process.Stdout, r.process.Stderr = stdout, stderr
	check(t, r.network.Do(r.process.Start))
	go func() {
		r.logs.Wait()
		r.exited <- r.process.Wait()
	}()
	t.Cleanup(func() {
		_ = r.process.Process.Kill()
		if t.Failed() {
			t.Logf("%s:\n%s%s", p.Metadata.Name, read(t, r.root+".out"), read(t, r.root+".err"))
		}
	})
	return r
}

// unpackImage follows the Containerfile, and returns its entry point.
func (r *replica) unpackImage(t *testing.T) (entrypoint []string) {
	user := r.Spec.SecurityContext
	for line := range strings.Lines(read(t, "Containerfile")) {
		switch words := strings.Fields(line); {
		case len(words) == 0, words[0][0] == '#', line == "FROM scratch\n", line == fmt.Sprintf("USER %d:%d\n", user.RunAsUser, user.RunAsGroup):
		case words[0] == "COPY" && len(words) == 3:
			check(t, exec.Command("install", "-D", "../../bin/"+words[1], r.root+words[2]).Run())
		case words[0] == "ENTRYPOINT":
			check(t, json.Unmarshal([]byte(strings.TrimPrefix(line, words[0])), &entrypoint))
		default:
			t.Fatalf("the test cannot follow this line of the Containerfile, or the pod disagrees with it: %s", line)
		}
	}
	return entrypoint
}

func (r *replica) mountVolumes(t *testing.T, stored []configMap) {
	for _, mount := range r.Spec.Containers[0].VolumeMounts {
		folder := r.root + mount.MountPath
		check(t, os.MkdirAll(folder, 0o755))
		v := r.Spec.Volumes[slices.IndexFunc(r.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
		if v.EmptyDir != nil {
			check(t, unix.Mount("tmpfs", folder, "tmpfs", 0, "mode=1777"))
			continue
		}
		i := slices.IndexFunc(stored, func(m configMap) bool {
			return v.ConfigMap != nil && m.Metadata.Name == v.ConfigMap.Name || v.Secret != nil && m.Metadata.Name == v.Secret.SecretName
		})
		if i < 0 {
			t.Fatalf("the volume %s names no stored ConfigMap or Secret", v.Name)
		}
		// The kubelet shows each key through two links, so that it can swap them all at once.
		check(t, os.Symlink("..version", folder+"/..data"))
		for key, content := range stored[i].Data {
			write(t, filepath.Join(folder, "..version", key), content)
			check(t, os.Symlink("..data/"+key, filepath.Join(folder, key)))
		}
	}
}

// logTo returns a pipe to a file. As runc does, it gives the pipe to the pod's
// user, who could not open /dev/stdout otherwise.
func (r *replica) logTo(t *testing.T, suffix string) *os.File {
	file, err := os.Create(r.root + suffix)
	check(t, err)
	from, to, err := os.Pipe()
	check(t, err)
	_ = to.Chown(r.Spec.SecurityContext.RunAsUser, -1) // in a lab with one user, it is theirs already
	r.logs.Go(func() {
		defer file.Close()
		defer from.Close()
		_, _ = io.Copy(file, from)
	})
	return to
}

// exec prepares a program of the replica's image.
func (r *replica) exec(args ...string) *exec.Cmd {
	command := r.command(args[0], args[1:]...)
	command.SysProcAttr.Chroot = r.root
	return command
}

// url leads to one of the replica's ports, past the Service.
func (r *replica) url(t *testing.T, portName string) string {
	return fmt.Sprintf("http://%s:%d", r.address, r.port(t, portName))
}
