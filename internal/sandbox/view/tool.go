package view

import "slices"

// Tool narrows a view to what one call of a tool may have. Nothing that the tool
// writes outlasts the call, unless Write grants it.
type Tool struct {
	Read, Write []string
	// OthersWrite holds what other tools may write to, and so may have made links in.
	OthersWrite []string
	// Programs holds the absolute paths of what the tool may run. They are shown and sealed.
	Programs []string
	// ScratchSize bounds each throwaway folder, in bytes.
	ScratchSize int64
}

const policyWrite = "filesystem.write"

// toolGrants takes the place of a command's grants.
func (p *planner) toolGrants(implied []grant) ([]grant, []grantList) {
	if p.mounts[p.cwd].Kind == Scratch { // the host's /tmp must not replace the tool's own
		implied = nil
	}
	for i := range implied {
		implied[i].kind = ReadOnly
	}
	return implied, []grantList{
		{"filesystem.read", p.request.Policy.Read, ReadOnly},
		{policyWrite, slices.DeleteFunc(slices.Clone(p.request.Policy.Write), func(path string) bool { return !exists(p.absolute(path)) }), ReadOnly},
		{"the tool's read", p.request.Tool.Read, ReadOnly},
		{"the tool's write", p.request.Tool.Write, Writable},
	}
}

// upgradeToolGrants opens the grants that were read-only just for want of the tool's own write.
func (p *planner) upgradeToolGrants(grants []grant) {
	p.exposed = slices.Clone(p.writable)
	for _, path := range slices.Concat(p.request.Policy.Write, p.request.Tool.OthersWrite) {
		if found, err := resolve(p.absolute(path)); err == nil {
			p.exposed = append(p.exposed, found.actual)
		}
	}
	if !p.tooWide(p.cwd) {
		p.exposed = append(p.exposed, p.cwd)
	}
	for i, g := range grants {
		if (g.origin == workingDirectory || g.origin == policyWrite) && withinAny(g.actual, p.writable) {
			grants[i].kind = Writable
			if !slices.Contains(p.writable, g.actual) {
				p.writable = append(p.writable, g.actual)
			}
		}
	}
}

func (p *planner) addToolMounts() {
	tool := p.request.Tool
	for _, program := range tool.Programs {
		p.command(program)
	}
	// A program that the tool could overwrite would stand for any other.
	p.request.Seal = slices.Concat(p.request.Seal, tool.Programs)
	for _, m := range p.mounts {
		if m.Kind == Scratch {
			m.Size = tool.ScratchSize
			p.add(m)
		}
	}
}
