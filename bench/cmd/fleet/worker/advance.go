//go:build !direct

package main

import "github.com/weir/weir/engine"

func options() []engine.Option { return []engine.Option{engine.WithAdvance(0)} }
