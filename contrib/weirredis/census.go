package weirredis

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/census.lua
var censusLua string

// stayCounted is how long a silent replica is counted.
const stayCounted = 10 * time.Minute

// maxTags is enough numbers for every Cluster slot to be the slot of one.
const maxTags = 1 << 18

var errDataLost = errors.New("the server has lost data, so usage has started afresh: turn on persistence")

// census is what a heartbeat knows of the count of replicas. Each server keeps its own, under the
// least number that is a tag of that server, so that all replicas find the same key.
type census struct {
	tag       string
	counted   []string // the engines of this Store
	countedAt time.Time
	// When the key is new, the others have yet to be counted in it. Until floorEnds, the count is at least floor.
	floor     int64
	floorEnds time.Time
}

// count runs the census. It writes, so it also fails on a server that takes no writes.
func (h *heartbeat) count(ctx context.Context) error {
	open := h.all.engines.Value().ids()
	args := []any{stayCounted.Seconds(), len(open)}
	for _, id := range open {
		args = append(args, id)
	}
	for _, id := range h.counted {
		if !slices.Contains(open, id) {
			args = append(args, id)
		}
	}
	var err error
	for n, tries := 0, 0; n < maxTags && tries < surveyTags; n++ {
		tag := strconv.Itoa(n)
		if h.all.of(tag) != h.lane {
			continue
		}
		var reply []int64
		reply, err = h.client.Eval(ctx, censusLua, []string{h.all.keyOf(tag) + ":replicas"}, args...).Int64Slice()
		if elsewhere(err) || redis.HasErrorPrefix(err, "CLUSTERDOWN Hash slot not served") {
			h.all.reload(ctx)
			tries++
			continue
		}
		if err == nil {
			h.learn(tag, open, reply[0], reply[1:])
		}
		return err
	}
	switch {
	case err == nil:
		return errRetired
	case h.lane == h.all.whole:
		return ErrClusterNode
	}
	return nil // the node is up, and calls follow its redirects
}

// learn takes in a census. added has a 1 for each open engine that the key did not have.
func (h *heartbeat) learn(tag string, open []string, count int64, added []int64) {
	lost := false
	for i, id := range open {
		lost = lost || added[i] == 1 && slices.Contains(h.counted, id)
	}
	if lost {
		h.floor, h.floorEnds = h.replicas.Load(), time.Now().Add(stayCounted)
	}
	if lost && tag == h.tag && time.Since(h.countedAt) < stayCounted-time.Minute {
		h.all.engines.Value().tell(dataLost, errDataLost)
	}
	if time.Now().Before(h.floorEnds) {
		count = max(count, h.floor)
	}
	if len(open) == 0 {
		count++ // for an engine that makes calls after it has closed
	}
	h.replicas.Store(count)
	h.tag = tag
	h.counted, h.countedAt = open, time.Now()
}
