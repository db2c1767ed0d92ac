package engine

import (
	"context"
	"fmt"
)

// Every change publishes the new binding first, and then converts the keys. A
// caller with the old binding either charges a key before it is converted, or
// finds it converted, or inserts it and is told the new binding by the ledger.

// Reload replaces the policy. A limit with the same name keeps the units used,
// unless its algorithm or window has changed. The tenants set by SetTenant stay,
// unless p lists them, and it is an error for p to drop their plan. After an error
// nothing has changed.
//
// Reload visits every key. Callers are not held up, but adding a key may be.
func (e *Engine) Reload(p *Policy) error {
	e.changing.Lock()
	defer e.changing.Unlock()
	c, err := e.compile(p)
	if err == nil {
		err = c.keepSetTenants()
	}
	if err == nil {
		err = c.askStore()
	}
	if err != nil {
		return fmt.Errorf("engine: policy: %w", err)
	}
	e.config.Store(c.config)
	for id, l := range c.ledgers {
		if c.previous.ledgers[id] == l {
			l.Reassign("")
		}
	}
	return nil
}

func (c *compiler) keepSetTenants() (err error) {
	if c.previous.tenants == nil {
		return nil
	}
	c.previous.tenants.Range(func(id string, b *binding) bool {
		if !b.set {
			return true
		}
		if _, listed := c.tenants.Load(id); listed {
			return true
		}
		if b, err = c.bind(id, b.tenant(), true); err != nil {
			err = fmt.Errorf("it does not suit a tenant set by SetTenant: %w", err)
			return false
		}
		c.tenants.Store(id, b)
		return true
	})
	return err
}

// askStore lets the store refuse the limits that were added.
func (c *compiler) askStore() error {
	if len(c.added) == 0 {
		return nil
	}
	call := Call{Op: OpValidate, Checks: make([]Check, len(c.added))}
	for i, l := range c.added {
		call.Checks[i] = l.asCheck(0)
	}
	return c.engine.store.Do(context.Background(), &call)
}

// amend returns a compiler that adds to the present config.
func (e *Engine) amend() *compiler {
	c := e.config.Load()
	return &compiler{config: c, previous: c, engine: e}
}

// SetTenant replaces a tenant's settings, and keeps its usage as Reload does. Its
// per-subject limits start afresh if its plan changes. If they change in any other
// way, SetTenant visits every key of those limits.
func (e *Engine) SetTenant(id string, t Tenant) error {
	e.changing.Lock()
	defer e.changing.Unlock()
	c := e.amend()
	b, err := c.bind(id, t, true)
	if err == nil {
		err = c.askStore()
	}
	if err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	e.rebind(id, b)
	return nil
}

// DeleteTenant puts a tenant back on the default plan, keeping its usage. A Reload
// of a policy that lists the tenant brings it back.
func (e *Engine) DeleteTenant(id string) error {
	if err := checkRequest(Request{Tenant: id}); err != nil {
		return err
	}
	e.changing.Lock()
	defer e.changing.Unlock()
	e.rebind(id, nil)
	return nil
}

// rebind gives a tenant the binding b, or the default if b is nil.
func (e *Engine) rebind(id string, b *binding) {
	c := e.config.Load()
	old, had := c.tenants.Load(id)
	if !had {
		old = c.fallback
	} else if !old.set {
		c.displaced[id] = old
	}
	if b != nil {
		c.tenants.Store(id, b)
	} else {
		c.tenants.Delete(id)
		b = c.fallback
	}

	key := e.hasher.Key(id)
	for _, l := range c.ledgers {
		switch before, after := c.place(l, old), c.place(l, b); {
		case before == after || after.Rule == nil && !after.Drop:
		case l.id.scope == ScopeTenant:
			l.ReassignKey(key)
		case before.Rule == nil || after.Rule == nil || before.Rule.(*meter).allowance != after.Rule.(*meter).allowance:
			l.Reassign(string(appendSubjectKey(nil, id, "")))
		}
	}
}
