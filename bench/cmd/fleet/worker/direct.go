//go:build direct

package main

import "github.com/weir/weir/engine"

// options leaves out WithAdvance, which older commits lack.
func options() []engine.Option { return nil }
