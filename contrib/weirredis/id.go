package weirredis

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// An id is a key where its tenant lives, which the script that acts also sets. If the global limits
// need a second script, that has a key for the id too, and a repeat sends it again. So a repeat
// completes a call whose replica died between the two.

const idLife = 24 * time.Hour

// repeatedInPart is the verdict of id.lua if the first call needed a second script.
const repeatedInPart = 2

func (s *Store) idGuard(call *engine.Call, tag string, l *lane, hasRecord bool) guard {
	sum := sha256.Sum256([]byte(tenantTag(call.Tenant) + ":" + call.ID))
	global, _ := s.split(call)
	noNewID := tag != globalTag && !call.Listed && l.nearlyFull()
	return guard{
		part: withID,
		keys: []any{s.prefix + ":i:{" + shortTag(tag) + "}" + hex.EncodeToString(sum[:16])},
		args: []any{flags(hasRecord, len(global) > 0, noNewID)},
	}
}

// runWithID carries out a Charge or a Credit that has an ID.
func (s *Store) runWithID(ctx context.Context, call *engine.Call) error {
	o := spend
	if call.Op == engine.OpCredit {
		o = credit
	}
	global, tenant := s.split(call)
	verdict, _, err := s.runGuarded(ctx, o, call, tenantTag(call.Tenant), tenant)
	if redis.HasErrorPrefix(err, noRoom) {
		return fmt.Errorf("%w: %w", weir.ErrTableFull, err)
	}
	if err != nil {
		return err
	}
	call.Repeated = verdict != ran
	if verdict == repeatedInPart {
		global = globalChecks(call) // even if this replica needs no second script
	} else if call.Repeated {
		return nil
	}
	if len(global) == 0 {
		return nil
	}
	verdict, _, err = s.runGuarded(ctx, o, call, globalTag, global)
	if err != nil || verdict == ran || call.Repeated {
		return err
	}
	// A repeat has overtaken this call, whose checks still need their answers.
	allow(global)
	_ = s.run(ctx, peek, &engine.Call{Tenant: call.Tenant, Subject: call.Subject, Now: call.Now}, globalTag, global)
	return nil
}
