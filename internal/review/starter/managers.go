package starter

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// manager is a package manager, which is asked by the first of its programs that is installed.
type manager struct {
	programs []string
	ask      func(n *needs, program string) error
}

func managers() []manager {
	return []manager{
		{[]string{"pip", "pip3"}, askPip}, {[]string{"uv"}, askUV}, {[]string{"npm"}, askNPM}, {[]string{"go"}, askGo}, {[]string{"cargo"}, askCargo},
		{[]string{"mvn"}, askMaven}, {[]string{"apt", "apt-get"}, askApt}, {[]string{"conda", "mamba", "micromamba"}, askConda},
	}
}

var errSilent = errors.New("its answer names no server")

// matches lists what the last group of a pattern finds.
func matches(pattern, text string) (found []string) {
	for _, groups := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, groups[len(groups)-1])
	}
	return found
}

func readSettings(paths ...string) (text string) {
	for _, path := range paths {
		content, _ := os.ReadFile(path) // most are not there
		text += regexp.MustCompile(`(?m)^\s*#.*`).ReplaceAllString(string(content), "") + "\n"
	}
	return text
}

// usePythonIndexes also allows the server that pip knows to hold the files of its default index.
func (n *needs) usePythonIndexes(first, further string, indexes []string) error {
	indexes = n.useAll(indexes)
	if indexes == nil {
		return errSilent
	}
	n.set[first] = indexes[0]
	if len(indexes) > 1 {
		n.set[further] = strings.Join(indexes[1:], " ")
	}
	const program = "from pip._internal.models.index import PyPI as p; print(p.netloc, p.file_storage_domain)"
	output, err := n.run(nil, "python3", "-c", program)
	index, files, _ := strings.Cut(strings.TrimSpace(output), " ")
	if err != nil {
		n.notes = append(n.notes, "if its files come from another server than its index, the summary of a run will name that")
	} else if slices.ContainsFunc(n.servers, func(s server) bool { return s.host == index }) {
		n.use("https://" + files)
	}
	return nil
}

func askPip(n *needs, program string) error {
	settings, err := n.run(nil, program, "config", "list")
	help, unhelpful := n.run(nil, program, "install", "--help")
	if err := errors.Join(err, unhelpful); err != nil {
		return err
	}
	var own []string
	for _, scope := range []string{":env:", "install", "global"} {
		own = append(own, matches(`(?m)^`+scope+`\.index-url='(.*)'`, settings)...)
	}
	indexes := slices.Concat(own, matches(`(?s)--index-url.*?\(default\s+(\S+?)\)`, help))
	indexes = indexes[:min(1, len(indexes))]
	for _, list := range matches(`(?m)\.extra-index-url='(.*)'`, settings) {
		indexes = append(indexes, strings.Fields(strings.ReplaceAll(list, `\n`, " "))...)
	}
	n.set["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
	return n.usePythonIndexes("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", indexes)
}

func askUV(n *needs, program string) error {
	help, err := n.run(nil, program, "pip", "install", "--help")
	if err != nil {
		return err
	}
	folder, _ := os.UserConfigDir() // there is a home
	settings := readSettings(os.Getenv("UV_CONFIG_FILE"), folder+"/uv/uv.toml", "/etc/uv/uv.toml")
	first := slices.Concat(matches(`https?://\S+`, os.Getenv("UV_DEFAULT_INDEX")+" "+os.Getenv("UV_INDEX_URL")), matches(`(?m)^\s*index-url\s*=\s*["']([^"']+)`, settings))
	for table := range strings.SplitSeq(settings, "[[") {
		if matches(`default\s*=\s*true`, table) != nil {
			first = append(first, matches(`(?m)^\s*url\s*=\s*["']([^"']+)`, table)...)
		}
	}
	first = append(first, matches(`by default: <?(https?://[^\s>)]+)`, help)...)
	further := slices.Concat(matches(`https?://\S+`, os.Getenv("UV_INDEX")+" "+os.Getenv("UV_EXTRA_INDEX_URL")), matches(`(?m)^\s*url\s*=\s*["']([^"']+)`, settings))
	for _, list := range matches(`extra-index-url\s*=\s*\[([^\]]*)`, settings) {
		further = append(further, matches(`https?://[^\s"']+`, list)...)
	}
	n.set["UV_LINK_MODE"] = "copy" // its cache is on another mount
	return n.usePythonIndexes("UV_DEFAULT_INDEX", "UV_INDEX", append(first[:min(1, len(first))], further...))
}

func askNPM(n *needs, program string) error {
	project := map[string]string{"package.json": "{}"}
	output, err := n.run(project, program, "config", "list", "--json")
	var settings map[string]json.RawMessage
	if err := cmp.Or(err, json.Unmarshal([]byte(output), &settings)); err != nil {
		return err
	}
	listed, _ := n.run(project, program, "config", "list") // which names the settings that hold credentials
	text := "audit=false\nfund=false\nupdate-notifier=false\n"
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		var value string
		if key != "registry" && !strings.HasSuffix(key, ":registry") || json.Unmarshal(settings[key], &value) != nil {
			continue
		}
		registry, err := url.Parse(n.use(value))
		if err != nil || registry.Host == "" {
			continue
		}
		text += key + "=" + registry.String() + "\n"
		if strings.Contains(listed, "//"+registry.Host+"/") && matches(`(?m)^"?//`+regexp.QuoteMeta(registry.Host)+`/\S*:_(?:authToken|auth|password)`, listed) != nil {
			registry.User = url.User("token")
			n.use(registry.String())
			text += "//" + registry.Host + "/:_authToken=" + n.placeholder(registry.Hostname()) + "\n"
		}
	}
	const file = "/etc/postern-npm/npmrc"
	n.files[file], n.set["NPM_CONFIG_GLOBALCONFIG"] = text, file
	return nil
}

func askGo(n *needs, program string) error {
	output, err := n.run(nil, program, "env", "-json", "GOPROXY", "GOSUMDB", "GONOPROXY", "GONOSUMDB")
	var settings map[string]string
	if err := cmp.Or(err, json.Unmarshal([]byte(output), &settings)); err != nil {
		return err
	}
	if sums := strings.Fields(settings["GOSUMDB"]); len(sums) > 0 && sums[0] != "off" {
		host, _, _ := strings.Cut(sums[0], "+")
		n.use(append(sums, "https://"+host)[1])
	}
	for name, value := range settings {
		if value != "" {
			n.set[name] = regexp.MustCompile(`https?://[^,|\s]+`).ReplaceAllStringFunc(value, n.use)
		}
	}
	slices.SortFunc(n.servers, func(a, b server) int { return strings.Compare(a.host, b.host) })
	return nil
}

func askMaven(n *needs, program string) error {
	const project = "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>"
	output, err := n.run(map[string]string{"pom.xml": project}, program, "--batch-mode", "--offline", "--debug", "validate")
	if err != nil {
		return err
	}
	lines := strings.Join(matches(`Repositories \(\w+\) *: (.*)`, output), "")
	repositories := n.useAll(matches(`\((https?://[^\s,]+),`, lines))
	if repositories == nil {
		return errSilent
	}
	if strings.Contains(output, "Using mirror") && !strings.Contains(lines, "[central ") {
		const file = "/etc/postern-maven/settings.xml"
		n.files[file] = fmt.Sprintf("<settings><mirrors><mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>%s</url></mirror></mirrors></settings>\n", html.EscapeString(repositories[0]))
		n.files["/etc/mavenrc"] = `set -- --global-settings ` + file + ` "$@"` + "\n"
	}
	return nil
}

func askApt(n *needs, _ string) error {
	output, err := n.run(nil, "apt-get", "update", "--print-uris")
	if err != nil {
		return err
	}
	lists := matches(`(?m)^'mirror\+file:(\S+?)/dists/`, output)
	n.useAll(append(matches(`(?m)^'(https?://\S+)'`, output), matches(`https?://\S+`, readSettings(lists...))...))
	if _, err := os.Stat("/var/lib/apt/lists"); err == nil {
		n.read = []string{"/var/lib/apt/lists"}
	}
	if settings, _ := n.run(nil, "apt-config", "dump"); matches(`(?i)Acquire::https?::Proxy "http`, settings) != nil {
		n.notes = append(n.notes, "it uses a proxy, which is not allowed, since anything could be fetched through that: add -o Acquire::http::Proxy=DIRECT to its commands")
	}
	return nil
}

func askConda(n *needs, program string) error {
	output, err := n.run(nil, program, "info", "--json")
	var info struct{ Channels []string }
	if err := cmp.Or(err, json.Unmarshal([]byte(output), &info)); err != nil {
		return err
	}
	for i, channel := range info.Channels {
		if strings.Contains(channel, "/t/") {
			n.notes = append(n.notes, "a channel's token is part of its URL, and is left out")
		}
		info.Channels[i] = regexp.MustCompile(`/t/[^/]+|/(noarch|(linux|osx)-\w+)/?$`).ReplaceAllString(channel, "")
	}
	if channels := n.useAll(info.Channels); channels != nil {
		n.set["CONDA_CHANNELS"] = strings.Join(channels, ",")
	}
	return nil
}
