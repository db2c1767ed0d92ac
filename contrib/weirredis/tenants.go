package weirredis

import (
	"context"
	"errors"

	"github.com/weir/weir/engine"
)

const tenantFeatures engine.Feature = 0

func (s *Store) tenants(context.Context, *engine.Call) error { return errors.ErrUnsupported }
