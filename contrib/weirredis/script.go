package weirredis

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

var (
	//go:embed lua/prelude.lua
	preludeLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/window.lua
	windowLua string
	//go:embed lua/ring.lua
	ringLua string
	//go:embed lua/log.lua
	logLua string
	//go:embed lua/inflight.lua
	inFlightLua string
	//go:embed lua/main.lua
	mainLua string
)

// scripts has one script for each set of kinds, because Lua builds every function of
// a script anew in each call.
type scripts [1 << kindCount]struct{ source, hash any }

func newScripts() (all scripts) {
	parts := [kindCount]string{bucket: bucketLua, window: windowLua, ring: ringLua, log: logLua, inFlight: inFlightLua}
	constants := strings.NewReplacer(
		"PEEK", fmt.Sprint(peek), "TAKE", fmt.Sprint(take), "CHARGE", fmt.Sprint(charge), "REFUND", fmt.Sprint(refund),
		"UNDO", fmt.Sprint(undo), "RENEW", fmt.Sprint(renew), "MOST", fmt.Sprint(int64(most)), "NEVER", fmt.Sprint(int64(never)),
	)
	for set := range all {
		var source strings.Builder
		source.WriteString(preludeLua)
		for k, part := range parts {
			if set&(1<<k) != 0 {
				source.WriteString(part)
			}
		}
		source.WriteString(mainLua)
		text := constants.Replace(source.String())
		all[set].source, all[set].hash = text, redis.NewScript(text).Hash()
	}
	return all
}

// once is a command that go-redis will not send again after losing its reply, which
// would charge twice. Cluster redirects are still followed: those did not run.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// run does o to the checks of call, which all belong to tag, in one script.
func (s *Store) run(ctx context.Context, o op, call *engine.Call, tag string, checks []engine.Check) error {
	if len(checks) == 0 {
		return nil
	}
	packed, err := appendHeader(make([]byte, 0, headerSize+len(checks)*checkSize), o, call.Now)
	if err != nil {
		return err
	}
	args, set := append(make([]any, 0, 4+len(checks)), "evalsha", nil, len(checks)), 0
	for i := range checks {
		c := &checks[i]
		l, err := s.limitOf(c, call.Now)
		if err != nil {
			return err
		}
		args, packed, set = append(args, s.key(tag, c, call.Subject)), appendCheck(packed, o, c, l), set|1<<l.kind
	}
	args = append(args, packed)

	args[1] = s.scripts[set].hash
	reply, err := s.send(ctx, tag, args)
	if err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
		// The script did not run, so this is no second charge.
		reply, err = s.send(ctx, tag, append([]any{"eval", s.scripts[set].source}, args[2:]...))
	}
	switch {
	case err != nil:
		return err
	case len(reply) != len(checks)*answerSize:
		return fmt.Errorf("the reply for %d limits has %d bytes", len(checks), len(reply))
	}
	for i := 0; i < len(checks) && o <= take; i++ {
		readAnswer(reply[i*answerSize:][:answerSize], &checks[i])
	}
	return nil
}

func (s *Store) send(ctx context.Context, tag string, args []any) (string, error) {
	cmd := once{redis.NewCmd(ctx, args...)}
	cmd.SetFirstKeyPos(3)
	if err := s.breakerFor(tag).guard(ctx, tag, cmd, s.timeout/2); err != nil {
		return "", err
	}
	return cmd.Text()
}
