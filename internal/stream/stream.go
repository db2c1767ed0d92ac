// Package stream marks the context of a request that stays open for as long as its client likes.
// The time that such a request takes says nothing about the load.
package stream

import "context"

type key struct{}

// Mark returns ctx, as that of a stream.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Is reports whether ctx comes from Mark.
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }
