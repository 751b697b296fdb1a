package registry

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
)

// CreateBinding binds a workload, and reports whether the binding is new. Repeating a request
// changes nothing. It returns an errkind.Conflict error if the issuer is not registered, or if the
// workload is bound to another name or role.
func (r *Registry) CreateBinding(ctx context.Context, actor Actor, request *api.CreateBinding) (binding api.Binding, created bool, err error) {
	err = cmp.Or(
		checkClaim("issuer", request.Issuer), checkClaim("audience", request.Audience), checkClaim("subject", request.Subject),
		checkCallerName(request.Name), auth.CheckRole(request.Role))
	if err != nil {
		return binding, false, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		if len(c.IssuersWithURL(request.Issuer)) == 0 {
			return errkind.Conflict.Errorf("no issuer has the URL %q: register it first", request.Issuer)
		}
		existing := c.BindingsOf(request.Workload)
		created = len(existing) == 0
		if created {
			binding = api.Binding{ID: uuid.New(), Workload: request.Workload, Name: request.Name, Role: request.Role, CreatedAt: c.now}
			c.add(api.Event{Action: api.BindingCreatedAction, Subject: binding.Name, Binding: &binding})
			return nil
		}
		binding = *existing[0]
		if binding.Name != request.Name || binding.Role != request.Role {
			return errkind.Conflict.Errorf("this workload is bound to the %s %s already: delete binding %s first", binding.Role, binding.Name, binding.ID)
		}
		return nil
	})
	return binding, created, err
}

// DeleteBinding deletes a binding. Once it has returned nil, no replica acts on a JWT under that
// binding. An unknown id is an errkind.NotFound error.
func (r *Registry) DeleteBinding(ctx context.Context, actor Actor, id uuid.UUID) error {
	return r.change(ctx, actor, func(c *change) error {
		binding := c.binding(id)
		if binding == nil {
			return errkind.NotFound.Errorf("there is no binding %s", id)
		}
		c.deleteBinding(binding, "")
		return nil
	})
}

func (c *change) deleteBinding(binding *api.Binding, reason string) {
	c.add(api.Event{Action: api.BindingDeletedAction, Subject: binding.Name, Binding: binding, Reason: reason})
}

func (s *Snapshot) binding(id uuid.UUID) *api.Binding { return s.bindingByID.get(id, s.Version) }

// BindingsOf returns a workload's bindings. Only a restore can leave more than one. The caller
// must not change them.
func (s *Snapshot) BindingsOf(workload api.Workload) []*api.Binding {
	return s.bindingsOf.get(workload, s.Version)
}

// Bindings lists the bindings that have not been deleted.
func (s *Snapshot) Bindings(paging Paging) (api.Page[api.Binding], error) {
	return page(s.bindingIDs, paging, s.binding)
}
