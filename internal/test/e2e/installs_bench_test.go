package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"
	"time"
)

// sourceFiles makes files of about 8 KiB, which compress as source code does.
func sourceFiles(dice *rand.Rand, folder string, n int) map[string]string {
	files := map[string]string{}
	for i := range n {
		var text strings.Builder
		for range 200 {
			fmt.Fprintf(&text, "value_%d = combine(value_%d, %d)\n", dice.IntN(1000), dice.IntN(1000), dice.Uint32())
		}
		files[fmt.Sprintf("%s/file%d.txt", folder, i)] = text.String()
	}
	return files
}

// serveRegistry has 30 wheels of 50 files each, and 150 npm packages of 10. The working directory asks for all of them.
func (l *lab) serveRegistry(dice *rand.Rand) {
	served := map[string][]byte{}
	var wheels, modules []string
	for i := range 30 {
		name, archive := fmt.Sprint("wheel", i), new(bytes.Buffer)
		files, file := sourceFiles(dice, name, 50), name+"-1-py3-none-any.whl"
		files[name+"-1.dist-info/RECORD"], files[name+"-1.dist-info/WHEEL"] = "", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
		files[name+"-1.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1\n"
		writeZip(archive, files)
		served[name], served[file] = fmt.Appendf(nil, `<!DOCTYPE html><a href="/%s">%s</a>`, file, name), archive.Bytes()
		wheels = append(wheels, name)
	}
	for i := range 150 {
		name, archive := fmt.Sprint("module", i), new(bytes.Buffer)
		files := sourceFiles(dice, "package", 10)
		files["package/package.json"] = fmt.Sprintf(`{"name": %q, "version": "1.0.0"}`, name)
		writeTarball(archive, files)
		served[name+".tgz"], served[name] = archive.Bytes(), fmt.Appendf(nil, `{"name": %q, "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {"name": %[1]q, "version": "1.0.0", "dist": {"tarball": "https://b.test/%[1]s.tgz"}}}}`, name)
		modules = append(modules, fmt.Sprintf(`%q: "1.0.0"`, name))
	}
	l.write("requirements.txt", strings.Join(wheels, "\n"))
	l.write("package.json", `{"dependencies": {`+strings.Join(modules, ", ")+"}}")
	l.site(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(served[path.Base(r.URL.Path)]))
	}, "203.0.113.9:443")
}

// BenchmarkInstalls times git clone, pip install and npm ci from start to exit, with cold caches:
// bare, under postern run, under that with inspection, and behind a gate and a broker that read nothing.
func BenchmarkInstalls(b *testing.B) {
	const npm = "npm --globalconfig=/dev/null --fetch-retries=0 --no-audit --no-fund --no-update-notifier --registry https://b.test --cache new "
	for _, c := range []struct{ name, script, result string }{
		{"git", "git clone -q https://a.test/origin new", "new/source/file1999.txt"},
		{"pip", "/usr/bin/pip3 install -q --disable-pip-version-check --no-cache-dir -i https://b.test -t new -r requirements.txt", "new/wheel29/file49.txt"},
		{"npm", npm + "ci", "node_modules/module149/file9.txt"},
	} {
		b.Run(c.name, func(b *testing.B) {
			l, dice := newLab(b), rand.New(rand.NewPCG(1, 1))
			l.prepareToMeasure()
			l.serveGit()
			l.serveRegistry(dice)
			l.Resolver.Set("a.test. A 203.0.113.1", "b.test. A 203.0.113.9")
			check(b, os.Mkdir(l.home+"/origin/source", 0o755))
			for name, text := range sourceFiles(dice, l.home+"/origin/source", 2000) {
				check(b, os.WriteFile(name, []byte(text), 0o644))
			}
			l.disown()
			for _, name := range []string{"SSL_CERT_FILE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS"} {
				l.env = append(l.env, name+"="+l.path("ca.pem"))
			}
			l.bare(npm + "install --package-lock-only && cd ../origin && git add . && git -c user.name=t -c user.email=t@example.com commit -qm more && git gc -q").exits(0)

			var times [4][]time.Duration
			for b.Loop() {
				for turn := range 2 * len(times) {
					way, command := turn%len(times), l.command("bash", "-c", c.script)
					if way == 3 {
						command = l.command(floorProgram, "gate", os.DevNull, "/run/bin/watch", "bash", "-c", c.script)
					} else if way > 0 {
						policy := l.policy(fmt.Sprintf("allow \"lab\" {\ndomains = [\"a.test\", \"b.test\"]\ninspect = %t\n}\nupstream { ca_file = %q }", way == 2, l.path("ca.pem")))
						command = l.wrap([]string{policy, "--env=GIT_SSL_CAINFO", "--env=PIP_CERT", "--env=NODE_EXTRA_CA_CERTS"}, command.Args...)
					}
					l.bare("rm -rf new node_modules").exits(0)
					start := time.Now()
					l.start(command).wait().exits(0)
					times[way] = append(times[way], time.Since(start))
					equal(b, "the last file arrived", l.read(c.result) != "", true)
					if way == 1 || way == 2 {
						equal(b, "requests were inspected", l.count("kind=http") > 0, way == 2)
					}
				}
			}
			b.ReportMetric(percentile(times[0], 50), "none-ms")
			reportRatio(b, "none", ratios(times[1], times[0]))
			reportRatio(b, "floor", ratios(times[1], times[3]))
			reportRatio(b, "none-inspected", ratios(times[2], times[0]))
		})
	}
}
