package lineage

import "github.com/verifierd/verifierd/receipt"

// AllowList is the set of names in an allowed_deployers or an allowed_tools, whether
// of an expectation or of terms. Nil allows every name.
type AllowList map[string]bool

// NewAllowList returns the list that allows exactly these names.
func NewAllowList(names []string) AllowList { return AllowList(nil).narrowed(names) }

// narrowed returns the list of those names that l allows too. It takes time in
// proportion to the names, however long l is.
func (l AllowList) narrowed(names []string) AllowList {
	both := AllowList{}
	for _, name := range names {
		if l.allows(name) {
			both[name] = true
		}
	}
	return both
}

func (l AllowList) allows(name string) bool { return l == nil || l[name] }

// AllowsDeployer reports whether the payload's deployer is in the list.
func (l AllowList) AllowsDeployer(p *receipt.Payload) bool { return l.allows(p.Deployer) }

// AllowsTool reports false only for an allowed call of a tool that is not in the list.
// A denied call never ran, so it may name any tool.
func (l AllowList) AllowsTool(p *receipt.Payload) bool {
	event := p.Event
	return event == nil || event.Type != receipt.EventToolCall || event.Policy.Decision != receipt.Allow || l.allows(event.Tool.Name)
}
