package convert

import (
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"postern/internal/lang/portset"
)

// srt reads the settings of Anthropic's sandbox runtime. There a host with no port is allowed on all.
func (i *importer) srt(text []byte) {
	top := i.known(i.onlyDocument(text), "", "network", "filesystem")
	if i.err == nil && top["network"] == nil && top["filesystem"] == nil {
		i.fail(1, "these are not srt's settings, since they have neither network nor filesystem: name a file such as ~/.srt-settings.json")
	}
	network := i.known(top["network"], "network.", "allowedDomains", "deniedDomains", "deniedResolvedAddresses")
	i.hosts("allow", "srt", i.srtHosts(network["allowedDomains"], true), portset.New([]portset.Range{{Low: 1, High: 65535}}))
	i.hosts("deny", "srt-denied", i.srtHosts(network["deniedDomains"], false), nil)
	i.hosts("deny", "srt-resolved", i.srtHosts(network["deniedResolvedAddresses"], false), nil)
	i.note("the names are allowed where they lead to public addresses: add resolves_to for more")

	files := i.known(top["filesystem"], "filesystem.", "allowRead", "denyRead", "allowWrite", "denyWrite")
	read, write := i.srtPaths(files["allowRead"], true), i.srtPaths(files["allowWrite"], true)
	if !slices.Contains(write, ".") && !slices.Contains(read, ".") { // which postern would make writable
		read = append(read, ".")
	}
	i.out.Gap()
	i.out.Block("filesystem", "", func() {
		i.out.Strings("read", read)
		i.out.Strings("write", write)
		i.out.Strings("hide", i.srtPaths(files["denyRead"], false))
		i.out.Strings("protect", i.srtPaths(files["denyWrite"], false))
	})
	i.note("srt lets a command read the whole machine, and postern only the system and what is listed: add to read what it lacks")
	if files["allowRead"] != nil && len(i.items(files["allowRead"])) > 0 {
		i.noteAt(files["allowRead"].Line, "in postern hide beats read: remove from hide any folder that holds one of these, which is out of sight anyway")
	}
}

// known names the keys that it leaves out.
func (i *importer) known(n *yaml.Node, prefix string, keys ...string) map[string]*yaml.Node {
	fields := i.fields(n)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if value := fields[key]; !slices.Contains(keys, key) && value != nil && value.Value != "false" {
			i.noteAt(value.Line, "left out %s%.80s: postern has no such setting, or has it under another name", prefix, key)
		}
	}
	return fields
}

func (i *importer) srtHosts(n *yaml.Node, allowed bool) hostList {
	list := hostList{}
	for _, item := range i.items(n) {
		switch h, err := parseHost(i.text(item)); {
		case err != nil:
			i.fail(item.Line, "%v", err)
		case allowed && (h.glob == "localhost" || h.cidr.Addr().IsLoopback()):
			i.noteAt(item.Line, "left out %s: a command has a loopback of its own, and a host_port block opens a port of the host's", item.Value)
		case h.glob == "*" && !allowed:
			list.add(h)
			for _, h.cidr = range everywhere.Prefixes() {
				list.add(h)
			}
		default:
			list.add(h)
		}
	}
	return list
}

func (i *importer) srtPaths(n *yaml.Node, granted bool) (paths []string) {
	for _, item := range i.items(n) {
		switch text := path.Clean(strings.TrimSuffix(i.text(item), "/**")); {
		case granted && strings.ContainsAny(text, "*?["):
			i.noteAt(item.Line, "left out %s: read and write take no patterns", text)
		case granted && text == "/tmp":
			i.noteAt(item.Line, "left out /tmp: a command has one of its own")
		default:
			paths = append(paths, text)
		}
	}
	return paths
}
