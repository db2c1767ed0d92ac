package weirredis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrEvicts is in the error for a server whose maxmemory-policy lets it drop keys, and so forget usage.
var ErrEvicts = errors.New("the server may evict keys, which forgets usage: set its maxmemory-policy to noeviction")

// ErrClusterNode is in the error for a plain client whose server is a node of a Cluster.
var ErrClusterNode = errors.New("the address is one node of a Cluster: use redis.NewClusterClient")

// surveyTags is how many hash tags a server must have, all together, to be taken for a single Redis.
const surveyTags = 32

// rightsLua uses the commands that scripts need and the census does not, on a key that it leaves empty.
const rightsLua = `local k = KEYS[1]
redis.call('DEL', k) redis.call('RPUSH', k, 0) redis.call('PEXPIRE', k, 1000) redis.call('PTTL', k)
redis.call('LINDEX', k, 0) redis.call('LLEN', k) redis.call('LREM', k, 0, 0) redis.call('LTRIM', k, 1, 0)
redis.call('ZREM', k, 0) redis.call('ZRANGEBYSCORE', k, 0, 0) redis.call('GET', k) redis.call('SET', k, 0)
return redis.call('DEL', k)`

// Check asks every server, and returns the first thing that it finds wrong: a server that
// cannot be reached, a wrong password or a missing right, a plain client at a Cluster node, or last of
// all [ErrEvicts], which it can see only with the right to INFO. It is for use at start-up. An
// engine's error handler is told of the same things while it runs.
func (s *Store) Check(ctx context.Context) error {
	// The first lane finds the others.
	s.lanes.whole.examine(ctx)
	var wrong, evicts error
	for _, l := range s.lanes.each() {
		if l != s.lanes.whole {
			l.examine(ctx)
		}
		found := l.findings.Load()
		wrong = cmp.Or(wrong, context.Cause(l.state()), found.wrong)
		evicts = cmp.Or(evicts, found.evicts)
	}
	if err := cmp.Or(wrong, ctx.Err(), evicts); err != nil {
		return fmt.Errorf("weirredis: %w", err)
	}
	return nil
}

// examine waits for a beat with a survey.
func (l *lane) examine(ctx context.Context) {
	l.surveyAgain.Store(true)
	l.awaitFreshBeat(ctx)
}

// findings is what a heartbeat has seen of its server's set-up, short of an outage.
type findings struct {
	wrong, evicts error
	nearlyFull    bool
}

// inspect reads the server's memory in each beat, and surveys it once a minute and on a new connection.
func (h *heartbeat) inspect(ctx context.Context) error {
	found := *h.findings.Load()
	if h.surveyAgain.Swap(false) {
		h.nextSurvey, h.nextInfo = time.Time{}, time.Time{}
	}
	if time.Now().After(h.nextSurvey) && h.tag != "" {
		var err error
		found.wrong, err = h.survey(ctx)
		if err != nil {
			return err
		}
		h.nextSurvey = time.Now().Add(time.Minute)
	}
	if time.Now().After(h.nextInfo) {
		info := redis.NewInfoCmd(ctx, "info", "memory")
		if h.client.Process(ctx, info) != nil {
			h.nextInfo = time.Now().Add(time.Minute) // it may not be allowed
		}
		policy := info.Item("Memory", "maxmemory_policy")
		used, _ := strconv.ParseInt(info.Item("Memory", "used_memory"), 10, 64)
		limit, _ := strconv.ParseInt(info.Item("Memory", "maxmemory"), 10, 64)
		found.nearlyFull = policy == "noeviction" && limit > 0 && used >= limit/10*9
		found.evicts = nil
		if policy != "" && policy != "noeviction" {
			found.evicts = fmt.Errorf("%w, not %s", ErrEvicts, policy)
		}
	}
	h.findings.Store(&found)
	return nil
}

// survey returns what is wrong with the set-up, or the error of its connection.
//
// It also finds out whether the one address of a plain client is a single Redis. It leaves a mark
// under one tag, and looks for it with scripts whose first keys have others. A Cluster refuses those,
// and a proxy sends some to shards that do not have the mark.
func (h *heartbeat) survey(ctx context.Context) (wrong, err error) {
	mark := h.all.keyOf(h.tag) + ":" + rand.Text()
	pipe := h.client.Pipeline()
	rights := pipe.Eval(ctx, rightsLua, []string{mark})
	var looks []*redis.Cmd
	if h.lane == h.all.whole && h.node != nil {
		// The DEL lets the SET through on a full server.
		pipe.Eval(ctx, "redis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], 1, 'PX', 10000)", []string{mark})
		for n := range surveyTags {
			other := h.all.keyOf(strconv.Itoa(n))
			pipe.Get(ctx, other) // a Cluster node may redirect it
			looks = append(looks, pipe.Eval(ctx, "return redis.call('GET', KEYS[2])", []string{other, mark}))
		}
		pipe.Del(ctx, mark)
	}
	cmds, _ := pipe.Exec(ctx)
	if err := rights.Err(); err != nil && !elsewhere(err) {
		wrong = fmt.Errorf("the server refuses a command that limits need: %w", err)
	}
	for _, cmd := range cmds {
		if !answered(cmd.Err()) {
			return nil, cmd.Err()
		}
		if moved(cmd.Err()) && looks != nil {
			wrong = ErrClusterNode
		}
	}
	h.all.single.Store(looks != nil && !slices.ContainsFunc(looks, func(look *redis.Cmd) bool { return look.Err() != nil }))
	return wrong, nil
}
