package e2e

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// packages is just enough of a Go module proxy and of Python, npm and Debian repositories. All that it serves says hello.
func packages(w http.ResponseWriter, r *http.Request) {
	const hello = "hello\n"
	switch path.Base(r.URL.Path) {
	case "v1.0.0.info":
		fmt.Fprintln(w, `{"Version": "v1.0.0"}`)
	case "v1.0.0.mod":
		fmt.Fprintln(w, "module example.com/m")
	case "v1.0.0.zip":
		writeZip(w, map[string]string{"example.com/m@v1.0.0/text": hello})
	case "wheel":
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintln(w, `<!DOCTYPE html><a href="/wheel-1-py3-none-any.whl">wheel</a>`)
	case "wheel-1-py3-none-any.whl":
		writeZip(w, map[string]string{"text": hello, "wheel-1.dist-info/RECORD": "",
			"wheel-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", "wheel-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: wheel\nVersion: 1\n"})
	case "module":
		fmt.Fprintf(w, `{"name": "module", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {"name": "module", "version": "1.0.0", "dist": {"tarball": "https://%s/module.tgz"}}}}`, r.Host)
	case "module.tgz":
		writeTarball(w, map[string]string{"package/package.json": `{"name": "module", "version": "1.0.0"}`, "package/text": hello})
	case "Release":
		fmt.Fprintf(w, "Date: Thu, 01 Jan 2015 00:00:00 UTC\nSHA256:\n %x %d Packages\n", sha256.Sum256([]byte(debianIndex())), len(debianIndex()))
	case "Packages":
		fmt.Fprint(w, debianIndex())
	case "InRelease", "Release.gpg":
		http.NotFound(w, r)
	case "refs":
		fmt.Fprint(w, strings.Repeat("1", 40), "\trefs/heads/hello\n")
	case "page":
		fmt.Fprint(w, `<!DOCTYPE html><body><script src="/script"></script>`)
	case "script":
		fmt.Fprint(w, `document.body.textContent = "hel" + "lo"`)
	default:
		fmt.Fprint(w, hello)
	}
}

func debianIndex() string {
	return fmt.Sprintf("Package: demo\nVersion: 1\nArchitecture: all\nFilename: demo.deb\nSize: 6\nSHA256: %x\n", sha256.Sum256([]byte("hello\n")))
}

func writeZip(w io.Writer, files map[string]string) {
	archive := zip.NewWriter(w)
	defer archive.Close()
	for name, content := range files {
		file, _ := archive.Create(name)
		fmt.Fprint(file, content)
	}
}

func writeTarball(w io.Writer, files map[string]string) {
	compressed := gzip.NewWriter(w)
	defer compressed.Close()
	archive := tar.NewWriter(compressed)
	defer archive.Close()
	for name, content := range files {
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		fmt.Fprint(archive, content)
	}
}

// at lists a port on each address of the three hosts in TestRealClients.
func at(port string) (addresses []string) {
	for _, n := range []string{"1", "2", "66"} {
		addresses = append(addresses, "203.0.113."+n+":"+port, "[2001:db8:1::"+n+"]:"+port)
	}
	return addresses
}

func (l *lab) servePackages() { l.site(packages, append(at("80"), at("443")...)...) }

// repository makes ~/origin, with one file.
func (l *lab) repository() {
	l.bare(`set -e; git init -q -b main ../origin; cd ../origin; echo hello > text; git add text
		git -c user.name=t -c user.email=t@example.com commit -qm first`).exits(0)
}

func (l *lab) serveGit() {
	l.repository()
	settings := l.write("../gitconfig", "[safe]\ndirectory = *\n")
	l.site((&cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + l.home, "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + settings}}).ServeHTTP, at("443")...)
}

// serveSSH lets in whoever uses the settings in ./ssh.
func (l *lab) serveSSH() {
	l.repository()
	l.bare(`ssh-keygen -q -t ed25519 -N '' -f key && ssh-keygen -q -t ed25519 -N '' -f ../hostkey && echo "*.test $(cat ../hostkey.pub)" > known`).exits(0)
	l.write("ssh", "User tester\nIdentityFile "+l.path("key")+"\nUserKnownHostsFile "+l.path("known")+"\n")
	user := *l
	for _, address := range at("22") {
		check(l.t, l.ServeTCP(address, func(conn *net.TCPConn) {
			sshd := user.command("/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h", l.home+"/hostkey", "-o", "StrictModes=no", "-o", "AuthorizedKeysFile="+l.path("key.pub"))
			file, _ := conn.File()
			defer file.Close()
			sshd.Stdin, sshd.Stdout = file, file
			_ = l.Run(sshd)
		}))
	}
}

func (l *lab) servePostgreSQL() {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	world := *l
	world.before = func() error { return unix.Setns(l.World.Descriptor(), unix.CLONE_NEWNET) }
	p := world.start(world.command("/bin/bash", "-ec", `PATH=`+strings.Join(append(debian, "$PATH"), ":")+`
		initdb --no-sync --auth=trust --locale=C -U tester ../database; echo 'host all all all trust' > ../database/pg_hba.conf
		exec postgres -D ../database -F -h '*' -k '' -c dynamic_shared_memory_type=mmap -c shared_buffers=1MB 2>&1`))
	l.t.Cleanup(func() { _, _ = p.Process.Signal(unix.SIGQUIT), p.Wait() }) // SIGKILL would leave its shared memory
	p.await("ready to accept connections")
}

// compile builds a program of testdata into the working directory, under the compiler's name.
func (l *lab) compile(compiler, source string, flags ...string) {
	if output, err := exec.Command(compiler, append(flags, "-o", l.path(compiler), "testdata/"+source)...).CombinedOutput(); err != nil {
		l.t.Fatalf("%s: %v: %s", compiler, err, output)
	}
}
