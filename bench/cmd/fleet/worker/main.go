// Command worker is one replica of the fleet command's. It writes its trace to standard output.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/bench/cmd/fleet/trace"
	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

func main() {
	addr, limit := flag.String("redis", "", "the server's address"), flag.String("limit", "", "the global limit")
	pace := flag.Duration("pace", 0, "the time between requests")
	start, end := flag.Int64("start", 0, "in Unix nanoseconds"), flag.Int64("end", 0, "in Unix nanoseconds")
	if flag.Parse(); *addr == "" {
		log.Fatal("-redis is missing: the fleet command runs this one")
	}
	if err := run(*addr, *limit, *pace, time.Unix(0, *start), time.Unix(0, *end)); err != nil {
		log.Fatal(err)
	}
}

type countingStore struct {
	engine.Store
	calls atomic.Uint32
}

func (s *countingStore) Do(ctx context.Context, call *engine.Call) error {
	s.calls.Add(1)
	return s.Store.Do(ctx, call)
}

func run(addr, limit string, pace time.Duration, start, end time.Time) error {
	store, err := weirredis.NewStore(redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true}), weirredis.WithFailClosed())
	if err != nil {
		return err
	}
	counted := &countingStore{Store: store}
	policy := &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {}}, Global: []engine.Rule{{Name: "site", Limit: limit}}}
	e, err := engine.New(policy, append(options(), engine.WithStore(counted))...)
	if err != nil {
		return err
	}
	var batch []byte
	// A worker that falls behind catches up, as a server does with the requests that have queued.
	for due := start; due.Before(end) && time.Now().Before(end); due = due.Add(trace.Batch * pace) {
		time.Sleep(time.Until(due))
		began := time.Now().UnixNano()
		for range trace.Batch {
			res, err := e.Take(context.Background(), engine.Request{Tenant: "acme"})
			if err != nil {
				return err
			}
			r := trace.Request{Began: began, Ended: time.Now().UnixNano(), Calls: counted.calls.Load(), Allowed: res.Allowed, Failed: res.StoreErr != nil}
			batch, began = r.Append(batch), r.Ended
		}
		if _, err := os.Stdout.Write(batch); err != nil {
			return err
		}
		batch = batch[:0]
	}
	return e.Close()
}
