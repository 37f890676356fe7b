package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"postern/rules"
)

// Etc writes the files of /etc that send every lookup to the gate. It also
// returns the names in the hosts file, which programs use without a lookup.
func Etc(resolver netip.Addr) (files map[string]string, hosts map[rules.Name][]netip.Addr) {
	read := func(name string) string {
		content, _ := os.ReadFile("/etc/" + name) // a host may lack any of them
		return strings.TrimSuffix(string(content), "\n") + "\n"
	}
	hostname, _ := os.Hostname()
	files = map[string]string{
		"resolv.conf": "nameserver " + resolver.String() + "\noptions edns0\n",
		"hosts":       read("hosts"),
	}
	// A search domain would turn each failed lookup into one that no rule allows.
	// Without this line, glibc takes one from the host's name.
	if strings.Contains(hostname, ".") {
		files["resolv.conf"] += "search .\n"
	}
	hosts, known := parseHosts(files["hosts"])
	for _, name := range []string{"localhost", hostname} {
		if !known[strings.ToLower(name)] {
			files["hosts"] += "127.0.0.1 " + name + "\n"
		}
	}

	// The host may ask daemons for names and users, and those are out of reach.
	files["nsswitch.conf"] = "hosts: files dns\n"
	for line := range strings.Lines(read("nsswitch.conf")) {
		if database, _, _ := strings.Cut(line, ":"); strings.TrimSpace(database) != "hosts" {
			files["nsswitch.conf"] += line
		}
	}
	if passwd, user := read("passwd"), os.Getenv("USER"); !hasUser(passwd, os.Geteuid()) && user != "" && !strings.ContainsAny(user+os.Getenv("HOME"), ":\n") {
		files["passwd"] = passwd + fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", user, os.Geteuid(), os.Getegid(), os.Getenv("HOME"))
	}
	return files, hosts
}

func hasUser(passwd string, uid int) bool {
	for line := range strings.Lines(passwd) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] == strconv.Itoa(uid) {
			return true
		}
	}
	return false
}

// parseHosts leaves out of hosts the names that never lead off the command's own loopback.
func parseHosts(content string) (hosts map[rules.Name][]netip.Addr, known map[string]bool) {
	hosts, known = map[rules.Name][]netip.Addr{}, map[string]bool{}
	for line := range strings.Lines(content) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		_, a, _ := rules.ParseHost(words[0])
		for _, word := range words[1:] {
			if name, err := rules.ParseName(word); err == nil && a.IsValid() {
				known[name.String()] = true
				if a.IsGlobalUnicast() {
					hosts[name] = append(hosts[name], a)
				}
			}
		}
	}
	return hosts, known
}
