package weirredis

import (
	_ "embed"
	"fmt"
	"strings"
	"time"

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
func (s *Store) run(e *errand, o op, call *engine.Call, tag string, checks []engine.Check) error {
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
	reply, err := s.ask(e, call.Tenant, tag, args, s.scripts[set].source)
	if o == take && mayHaveRun(err) {
		nameLeases(checks, packed)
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
	if o <= take {
		s.spent.learn(call, checks, o == take && !denied(checks), e.start)
	}
	return nil
}

// nameLeases gives in-flight checks the receipts that a lost reply would have, so that
// their slots can be freed.
func nameLeases(checks []engine.Check, packed []byte) {
	for i := range checks {
		if c, end := &checks[i], headerSize+(i+1)*checkSize; holdsSlots(*c) {
			c.Allowed, c.Receipt = true, string(packed[end-receiptSize:end])
		}
	}
}

// ask gets a script's reply. It sends the script again only if it is sure not to have run.
func (s *Store) ask(e *errand, tenant, tag string, args []any, source any) (string, error) {
	l := s.lanes.of(tag)
	// A server that an earlier script left less than half the time is not to blame if it runs out.
	blame := !e.asked || time.Since(e.start) < s.timeout/2
	if e.asked = true; blame {
		e.asking.Store(l)
	} else if e.answered {
		e.asking.Store(nil)
	}
	for pause := time.Millisecond; ; {
		cmd := once{redis.NewCmd(e, args...)}
		cmd.SetFirstKeyPos(3)
		err := l.guard(e, tenant, tag, cmd, blame)
		e.answered = e.answered || answered(err)
		switch {
		case err == nil:
			s.lanes.reached()
			return cmd.Text()
		case args[0] == "evalsha" && redis.HasErrorPrefix(err, "NOSCRIPT"):
			args = append([]any{"eval", source}, args[2:]...)
		case !turnedAway(err):
			return "", err
		default:
			select {
			case <-time.After(pause):
				pause = min(2*pause, 8*time.Millisecond)
			case <-e.wanted.Done():
				return "", errUnsent
			}
		}
	}
}
