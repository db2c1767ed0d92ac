package weirredis

import (
	"context"
	"errors"

	"github.com/weir/weir/engine"
)

const grantFeatures = engine.FeatureID

func (s *Store) grants(context.Context, *engine.Call) error { return errors.ErrUnsupported }
