package weirredis

import (
	"context"
	"errors"

	"github.com/weir/weir/engine"
)

const ledgerFeatures = engine.FeatureTotal | engine.FeatureKeep

func (s *Store) list(context.Context, *engine.Call) error { return errors.ErrUnsupported }

func (s *Store) resetAll(context.Context, *engine.Call) error { return errors.ErrUnsupported }
