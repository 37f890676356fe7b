package reason

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"postern/internal/lang/outline"
	"postern/internal/net/address"
	"postern/internal/plain"
	"postern/rules"
)

// maxLabel leaves room for a port, a protocol and a client within what a rule's name may be.
const maxLabel = 60

// AsRule writes the allow rule for one flow, or one request. It keeps the conditions of the ask rule that held that, if one did.
// It is for the flow's client if that has a name, and else for its source.
func AsRule(f rules.Flow, client string, asked outline.Rule) string {
	file := hclwrite.NewEmptyFile()
	body := file.Body().AppendNewBlock("allow", []string{label(f)}).Body()
	if f.Name.IsValid() {
		body.SetAttributeValue("domains", texts(f.Name))
	} else {
		body.SetAttributeValue("cidrs", texts(f.Address))
	}
	if leadsInside(f) {
		asked.ResolvesTo = nil
		body.SetAttributeValue("resolves_to", texts(f.Address))
	}
	if asked.ResolvesTo != nil {
		body.SetAttributeValue("resolves_to", texts(asked.ResolvesTo...))
	}
	if f.Port != 0 && f.Protocol != rules.ICMP {
		body.SetAttributeValue("ports", cty.ListVal([]cty.Value{cty.NumberUIntVal(uint64(f.Port))}))
	}
	if f.Protocol != rules.TCP && f.Protocol != 0 {
		body.SetAttributeValue("protocols", texts(f.Protocol))
	}
	path := strings.ReplaceAll(f.Path, "*", "%2A") // which would be a wildcard
	if verb, repository := GitExchange(f.Method, path); verb != "" {
		body.SetAttributeValue("git", cty.ObjectVal(map[string]cty.Value{verb: texts(repository)}))
	} else if f.Method != "" {
		body.SetAttributeValue("methods", texts(f.Method))
		body.SetAttributeValue("paths", texts(path))
	}
	if client != "" {
		body.SetAttributeValue("clients", texts(client))
	}
	if f.Source.IsValid() && (client == "" || asked.Sources != nil) {
		body.SetAttributeValue("sources", texts(f.Source))
	}
	if !asked.Expires.IsZero() {
		body.SetAttributeValue("expires", cty.StringVal(asked.Expires.Format(time.RFC3339)))
	}
	if asked.Gives != "" {
		body.SetAttributeValue("taints", texts(asked.Gives.List()...))
	}
	if asked.Unless != "" {
		body.SetAttributeValue("unless_tainted", texts(asked.Unless.List()...))
	}
	return string(file.Bytes())
}

// GitExchange says whether a request is a fetch or a push, and of which repository. For any other it is empty.
func GitExchange(method, path string) (verb, repository string) {
	for verb, service := range map[string]string{"fetch": "/git-upload-pack", "push": "/git-receive-pack"} {
		if repository, found := strings.CutSuffix(path, service); found && method == http.MethodPost && len(repository) > 1 {
			return verb, strings.TrimSuffix(repository[1:], ".git")
		}
	}
	return "", ""
}

// label differs for the rules of different flows and clients.
func label(f rules.Flow) string {
	text := cmp.Or(f.Name.String(), f.Address.String())
	text = text[max(0, len(text)-maxLabel):]
	if f.Port != 0 && f.Protocol != rules.ICMP {
		text += fmt.Sprint(":", f.Port)
	}
	if f.Protocol != rules.TCP && f.Protocol != 0 {
		text = f.Protocol.String() + "://" + text
	}
	if f.Method != "" {
		text = plain.Text(plain.Clip(f.Method+" "+text+f.Path, maxLabel+15))
	}
	if f.Source.IsValid() {
		text += " from " + f.Source.String()
	}
	return text
}

func texts[T string | rules.Name | rules.Protocol | netip.Addr | netip.Prefix](values ...T) cty.Value {
	var list []cty.Value
	for _, value := range values {
		list = append(list, cty.StringVal(fmt.Sprint(value)))
	}
	return cty.ListVal(list)
}

// leadsInside is true of a name with an address that only resolves_to lets it lead to.
func leadsInside(f rules.Flow) bool {
	return f.Name.IsValid() && f.Address.IsValid() && !address.Classify(f.Address, f.Own).Public
}
