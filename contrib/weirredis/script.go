package weirredis

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"sync"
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
	//go:embed lua/paced.lua
	pacedLua string
	//go:embed lua/former.lua
	formerLua string
	//go:embed lua/oldlog.lua
	oldLogLua string
	//go:embed lua/main.lua
	mainLua string
	//go:embed lua/draw.lua
	drawLua string
)

// scripts has one script for each set of parts, because Lua builds every function of
// a script anew in each call. Each is put together when it is first needed.
type scripts [2 * withFormer]func() program

// program is a script's text and its SHA-1, ready to be a command's arguments.
type program struct{ source, hash any }

// A set of parts has a bit for each kind, and these.
const (
	drawing = 1 << (kindCount + iota)
	withFormer
)

func newScripts() (all scripts) {
	for set := range all {
		all[set] = sync.OnceValue(func() program { return newProgram(set) })
	}
	return all
}

func newProgram(set int) program {
	text := preludeLua
	for k, part := range [kindCount]string{bucket: bucketLua, window: windowLua, ring: ringLua, log: logLua, inFlight: inFlightLua, paced: pacedLua} {
		if set&(1<<k) != 0 {
			text += part
		}
	}
	if set&withFormer != 0 {
		if set&(1<<log) != 0 {
			text += oldLogLua
		}
		text += formerLua
	}
	if set&drawing != 0 {
		text += drawLua
	} else {
		text += mainLua
	}
	text = strings.NewReplacer(
		"PEEK", fmt.Sprint(peek), "TAKE", fmt.Sprint(take), "CHARGE", fmt.Sprint(charge), "REFUND", fmt.Sprint(refund),
		"UNDO", fmt.Sprint(undo), "RENEW", fmt.Sprint(renew), "MOST", fmt.Sprint(int64(most)), "NEVER", fmt.Sprint(int64(never)),
		"LOOK", fmt.Sprint(look), "SPEND", fmt.Sprint(spend), "CREDIT", fmt.Sprint(credit), "RESET", fmt.Sprint(reset),
		"PROBE", fmt.Sprint(roleProbe), "WATCHED", fmt.Sprint(roleWatched), "PAUSED", fmt.Sprint(notePaused), "RETURNED", fmt.Sprint(noteReturned),
		"CHECK_SIZE", fmt.Sprint(checkSize), "PAGES_SUFFIX", "'"+pagesSuffix+"'",
	).Replace(text)
	return program{source: text, hash: redis.NewScript(text).Hash()}
}

// once is a command that go-redis will not send again after losing its reply, which
// would charge twice. Cluster redirects are still followed: those did not run.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func newOnce(ctx context.Context, args []any) once {
	cmd := once{redis.NewCmd(ctx, args...)}
	cmd.SetFirstKeyPos(3)
	return cmd
}

// script is one run of a script, on checks of a call that are all on one server.
type script struct {
	op     op
	call   *engine.Call
	checks []engine.Check
	set    int // of parts
	args   []any
	packed []byte
	reply  string
}

func (s *Store) newScript(o op, call *engine.Call, tag string, checks []engine.Check) (*script, error) {
	packed, err := appendHeader(make([]byte, 0, headerSize+len(checks)*checkSize), o, call.Now)
	if err != nil {
		return nil, err
	}
	// The script's hash and the number of keys are filled in below.
	args := append(make([]any, 0, 4+len(checks)), "evalsha", nil, nil)
	set := 0
	for i := range checks {
		c := &checks[i]
		l, err := s.limitOf(c, call.Now)
		if err != nil {
			return nil, err
		}
		var formers int
		args, formers = s.appendKeys(args, tag, call.Subject, c, l.kind)
		packed = appendCheck(packed, o, c, l, formers)
		set |= 1 << l.kind
		if formers > 0 {
			set |= withFormer
		}
	}
	if set&(1<<paced) != 0 {
		set |= 1 << window // which keeps its count
	}
	if o == draw {
		packed = appendDraw(packed, call)
		set |= drawing
	}
	args[1] = s.scripts[set]().hash
	args[2] = len(args) - 3
	return &script{op: o, call: call, checks: checks, set: set, args: append(args, packed), packed: packed}, nil
}

// run does o to the checks of call, which all live where tag does, in one script.
func (s *Store) run(e *errand, o op, call *engine.Call, tag string, checks []engine.Check) error {
	if len(checks) == 0 {
		return nil
	}
	sc, err := s.newScript(o, call, tag, checks)
	if err != nil {
		return err
	}
	// A server that an earlier script left less than half the time is not to blame if it runs out.
	t := trip{lane: s.lanes.of(tag), tenant: call.Tenant, tag: tag, blame: !e.asked || time.Since(e.start) < s.timeout/2}
	t.shares = mayShare(o, checks)
	e.asked = true
	if t.blame {
		e.asking.Store(t.lane)
	} else if e.answered.Load() {
		e.asking.Store(nil)
	}
	err = s.ask(e, t, []*script{sc})
	if err == nil {
		return s.read(e, sc)
	}
	if o == take && mayHaveRun(err) {
		nameLeases(checks, sc.packed)
	}
	return err
}

// read answers sc's checks from its reply.
func (s *Store) read(e *errand, sc *script) error {
	if sc.op == draw {
		return s.readDraw(e, sc.call, sc.reply)
	}
	if sc.op > undo {
		return nil
	}
	if len(sc.reply) != len(sc.checks)*answerSize {
		return fmt.Errorf("the reply for %d limits has %d bytes", len(sc.checks), len(sc.reply))
	}
	for i := range sc.checks {
		answer := sc.reply[i*answerSize:][:answerSize]
		if sc.op < refund {
			readAnswer(answer, &sc.checks[i])
		} else {
			readRefund(answer, &sc.checks[i])
		}
	}
	if sc.op < charge {
		s.spent.learn(sc.call, sc.checks, sc.op == spend || sc.op == take && !denied(sc.checks), e)
	}
	return nil
}

// nameLeases gives in-flight checks the receipts that a lost reply would have, so that
// their slots can be freed.
func nameLeases(checks []engine.Check, packed []byte) {
	for i := range checks {
		if c := &checks[i]; leased(*c) {
			end := headerSize + (i+1)*checkSize
			c.Allowed = true
			c.Receipt = string(packed[end-receiptSize : end])
		}
	}
}

// trip is the way that scripts take to their server.
type trip struct {
	lane   *lane
	tenant string // whose turn they wait for
	tag    string // any that lives on the server
	blame  bool   // running out of time is the server's failure
	shares bool   // its one script may run in a call with others
}

// ask gets the replies of scripts, and uses up the slice. It sends a script again only if
// it is sure not to have run.
func (s *Store) ask(e *errand, t trip, pending []*script) error {
	for pause := time.Millisecond; ; {
		cmds := make([]once, len(pending))
		for i, sc := range pending {
			cmds[i] = newOnce(e, sc.args)
		}
		if err := t.lane.guard(e, t, cmds); answered(err) {
			e.answered.Store(true)
		} else if !turnedAway(err) {
			return err
		}
		var loading [len(s.scripts)]bool
		again, wait := pending[:0], false
		for i, sc := range pending {
			reply, err := cmds[i].Text()
			switch {
			case err == nil:
				sc.reply = reply
				s.lanes.reached()
				continue
			case sc.args[0] == "evalsha" && redis.HasErrorPrefix(err, "NOSCRIPT"):
				t.shares = false
				if !loading[sc.set] { // one loads it for those behind
					loading[sc.set] = true
					sc.args = append([]any{"eval", s.scripts[sc.set]().source}, sc.args[2:]...)
				}
			case turnedAway(err):
				wait = true
			default:
				return err
			}
			again = append(again, sc)
		}
		pending = again
		if len(pending) == 0 {
			return nil
		}
		if wait {
			select {
			case <-time.After(pause):
				pause = min(2*pause, 8*time.Millisecond)
			case <-e.wanted.Done():
				return errUnsent
			}
		}
	}
}
