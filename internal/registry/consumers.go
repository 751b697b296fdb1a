package registry

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
)

// A ConsumerFilter selects the consumers that match both of its fields. A zero field matches any.
type ConsumerFilter struct {
	// Text is part of a name, in any case.
	Text     string
	Coverage api.Coverage
}

// Consumers lists the consumers in order of name, with what the role may see of them. A consumer is
// a name that a consumer's token or binding has, or that a policy or a webhook names.
func (s *Snapshot) Consumers(role api.Role, filter ConsumerFilter, paging Paging) (page api.Page[api.Consumer], err error) {
	if filter.Coverage != "" && !slices.Contains(api.Coverages(), filter.Coverage) {
		return page, errkind.Invalid.Errorf("coverage must be one of %q", api.Coverages())
	}
	holders := s.nameHolders()
	text := strings.ToLower(strings.TrimSpace(filter.Text))
	names := slices.DeleteFunc(slices.Collect(maps.Keys(holders)), func(name string) bool {
		return !holders[name].isConsumer || !strings.Contains(strings.ToLower(name), text) ||
			filter.Coverage != "" && filter.Coverage != s.coverage(name)
	})
	slices.SortFunc(names, compareNames)
	start, _ := slices.BinarySearchFunc(names, paging.Cursor, compareNames)
	for _, name := range names[start:] {
		if len(page.Items) == paging.Limit {
			page.NextCursor = &name
			break
		}
		page.Items = append(page.Items, s.consumer(role, name, holders[name]))
	}
	return page, nil
}

// compareNames orders names without regard to case, unless they differ in nothing else.
func compareNames(a, b string) int {
	return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(a, b))
}

// NeedConsumer returns one consumer, or an errkind.NotFound error. It finds any name that could
// ever verify, such as an admin's or that of a deleted token, since that may have recalls.
func (s *Snapshot) NeedConsumer(role api.Role, name string) (api.Consumer, error) {
	holder := s.nameHolders()[name]
	if holder == nil {
		return api.Consumer{}, errkind.NotFound.Errorf("there is no consumer %.100q", name)
	}
	return s.consumer(role, name, holder), nil
}

// NamesThatCannotVerify returns those of the names that no token or binding can verify under.
func (s *Snapshot) NamesThatCannotVerify(names []string) []string {
	holders := s.nameHolders()
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		holder := holders[name]
		return holder != nil && len(holder.tokens)+len(holder.bindings) > 0
	})
}

// A nameHolder is what the registry has under one name.
type nameHolder struct {
	// isConsumer is false for a name that only admins' credentials or deleted ones have.
	isConsumer bool
	tokens     []api.Token
	bindings   []api.Binding
	webhooks   []api.Webhook
}

// nameHolders returns every name that could ever verify, or that a policy or a webhook names.
func (s *Snapshot) nameHolders() map[string]*nameHolder {
	holders := map[string]*nameHolder{}
	hold := func(name string, isConsumer bool) *nameHolder {
		if holders[name] == nil {
			holders[name] = new(nameHolder)
		}
		holders[name].isConsumer = holders[name].isConsumer || isConsumer
		return holders[name]
	}
	for _, id := range s.tokenIDs {
		if token, live := lastValue(&s.tokens, id, s.Version); token != nil && slices.Contains(auth.Consumers, token.Role) {
			if holder := hold(token.Name, live && token.Role == api.RoleConsumer); live {
				holder.tokens = append(holder.tokens, *token)
			}
		}
	}
	for _, id := range s.bindingIDs {
		if binding, live := lastValue(&s.bindingByID, id, s.Version); binding != nil && slices.Contains(auth.Consumers, binding.Role) {
			if holder := hold(binding.Name, live && binding.Role == api.RoleConsumer); live {
				holder.bindings = append(holder.bindings, *binding)
			}
		}
	}
	for _, webhook := range s.webhooks {
		if webhook.Consumer != nil {
			holder := hold(*webhook.Consumer, true)
			holder.webhooks = append(holder.webhooks, webhook.Webhook)
		}
	}
	for _, name := range s.policyNames {
		if policy := s.policy(name); policy != nil {
			for _, consumer := range policy.Consumers {
				hold(consumer, true)
			}
		}
	}
	return holders
}

// lastValue returns a key's latest value that is not nil, and reports whether the key still has it.
func lastValue[K comparable, V any](m *versions[K, *V], key K, at int64) (value *V, live bool) {
	live = true
	for value := range m.all(key, at) {
		if value != nil {
			return value, live
		}
		live = false
	}
	return nil, false
}

func (s *Snapshot) consumer(role api.Role, name string, holder *nameHolder) api.Consumer {
	consumer := api.Consumer{Name: name, Coverage: s.coverage(name)}
	for _, policy := range s.PoliciesFor(name) {
		definition := policy.Definition()
		consumer.Policies = append(consumer.Policies, api.AppliedPolicy{Name: definition.Name, Mode: definition.Mode})
	}
	if slices.Contains(auth.Admins, role) {
		consumer.Tokens = append([]api.Token{}, holder.tokens...)
		consumer.Bindings = append([]api.Binding{}, holder.bindings...)
		consumer.Webhooks = append([]api.Webhook{}, holder.webhooks...)
	}
	return consumer
}

func (s *Snapshot) coverage(consumer string) api.Coverage {
	coverage := api.CoverageNone
	for _, policy := range s.PoliciesFor(consumer) {
		if policy.Definition().Mode == api.PolicyEnforce {
			return api.CoverageEnforced
		}
		coverage = api.CoverageMonitored
	}
	return coverage
}

// Recalls lists the recalls, newest first.
func (s *Snapshot) Recalls(paging Paging) (api.Page[Recall], error) {
	return page(s.recallVersions, paging, s.recallAt)
}
