package receipt

// Terms are what a receipt demands of every receipt below it in a chain, and of
// whatever those join. They do not bind the receipt itself, or its own sources. A nil
// member demands nothing, while an empty list allows nothing.
type Terms struct {
	// AllowedDeployers are the deployers that may take part. The deployer of the receipt
	// that sets the terms is always allowed.
	AllowedDeployers []string `json:"allowed_deployers,omitzero"`
	// AllowedTools are the names that an allowed tool call may have.
	AllowedTools []string `json:"allowed_tools,omitzero"`
	// MaxHops is how many changes of deployer may follow the receipt that sets the terms.
	MaxHops *int64 `json:"max_hops,omitzero"`
}

// UnmarshalJSON reads terms as they are read in a payload. It refuses an unknown
// member, because ignoring one would silently drop a demand.
func (t *Terms) UnmarshalJSON(data []byte) error {
	d, err := validate(data)
	if err != nil {
		return err
	}
	defer d.close()
	*t = decodeTerms(d.next())
	return d.fault
}

func decodeTerms(value field) (t Terms) {
	members := value.object()
	t.AllowedDeployers = allowList(members.optional("allowed_deployers"))
	t.AllowedTools = allowList(members.optional("allowed_tools"))
	t.MaxHops = nullable(members.optional("max_hops"), field.count)
	members.refuseOthers()
	return t
}

// allowList reads a list of names, and returns nil only if the list is absent.
func allowList(value field) []string {
	if value.isNull() {
		return nil
	}
	return append([]string{}, list(value, field.name)...)
}
