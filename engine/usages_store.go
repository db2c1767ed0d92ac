package engine

import "context"

// Listing is what OpList asks for.
type Listing struct{}

func (e *Engine) listStore(context.Context, Filter, func(Entry) error) error {
	return unsupported("Usages")
}
