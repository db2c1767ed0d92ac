package weirredis_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

const (
	marketCampaigns  = 20_000
	marketCandidates = 200
	marketPolicy     = `
default_plan: campaign
plans:
  campaign:
    - {name: month, limit: paced 900000000/month, weighted: true}
    - {name: day, limit: calendar 900000000/day, weighted: true}
`
)

// market is campaigns on one server, and a clock that the auctions move.
type market struct {
	server *redis.Client
	clock  *clock
	random *rand.Rand
	order  []string // of the campaigns, shuffled for each auction
}

// newMarket gives every campaign some usage, and puts a percentage of them far ahead of their pace.
func newMarket(b *testing.B, paused int) *market {
	m := &market{clock: newClock(), random: rand.New(rand.NewPCG(1, 2))}
	m.server = redis.NewClient(&redis.Options{Addr: redistest.Start(b).Addr, ContextTimeoutEnabled: true})
	b.Cleanup(func() { _ = m.server.Close() })
	e := m.join(b)
	for i := range marketCampaigns {
		r := engine.Request{Tenant: fmt.Sprint("campaign-", i), Cost: 1000}
		if i%100 < paused {
			r.Cost = 400_000_000
		}
		res, err := e.Take(b.Context(), r)
		require.NoError(b, err)
		require.True(b, res.Allowed)
		m.order = append(m.order, r.Tenant)
	}
	return m
}

func (m *market) join(b *testing.B, opts ...engine.Option) *engine.Engine {
	p, err := engine.ParsePolicy([]byte(marketPolicy))
	require.NoError(b, err)
	store, err := weirredis.NewStore(m.server, weirredis.WithTimeout(patience))
	require.NoError(b, err)
	e, err := engine.New(p, append(opts, engine.WithStore(store), engine.WithClock(m.clock))...)
	require.NoError(b, err)
	b.Cleanup(func() { _ = e.Close() })
	return e
}

// serverTime is what some auctions have cost the server, in microseconds.
type serverTime struct{ auctions, scripts, cpu float64 }

// hold runs auctions among random candidates, one every gap, and adds their cost to sum.
func (m *market) hold(b *testing.B, e *engine.Engine, auctions int, gap time.Duration, sum *serverTime) {
	before := m.timeUsed(b)
	bids := make([]engine.Request, marketCandidates)
	for range auctions {
		for i := range bids {
			j := i + m.random.IntN(len(m.order)-i)
			m.order[i], m.order[j] = m.order[j], m.order[i]
			bids[i] = engine.Request{Tenant: m.order[i], Cost: 1000 + m.random.Int64N(4000)}
		}
		winner, _ := auction(b, e, bids)
		require.NotEqual(b, -1, winner)
		m.clock.pass(gap)
	}
	after := m.timeUsed(b)
	sum.auctions += float64(auctions)
	sum.scripts += after.scripts - before.scripts
	sum.cpu += after.cpu - before.cpu
}

// timeUsed reads the server's own counts. A script's time includes that of its commands.
func (m *market) timeUsed(b *testing.B) serverTime {
	info, err := m.server.InfoMap(b.Context(), "commandstats", "cpu").Result()
	require.NoError(b, err)
	number := func(text string) float64 {
		n, err := strconv.ParseFloat(text, 64)
		require.NoError(b, err)
		return n
	}
	used := serverTime{cpu: 1e6 * (number(info["CPU"]["used_cpu_user"]) + number(info["CPU"]["used_cpu_sys"]))}
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		for field := range strings.SplitSeq(info["Commandstats"][command], ",") {
			if text, ok := strings.CutPrefix(field, "usec="); ok {
				used.scripts += number(text)
			}
		}
	}
	return used
}

// BenchmarkAuction measures the server's time for a PeekBatch and the winner's Take, with advances
// and without, in alternate rounds. The rate is one bidder's auctions a second, on the test's clock.
func BenchmarkAuction(b *testing.B) {
	for _, paused := range []int{25, 75} {
		b.Run(fmt.Sprintf("paused=%d%%", paused), func(b *testing.B) {
			m := newMarket(b, paused)
			for _, rate := range []int{20, 200, 2000} {
				b.Run(fmt.Sprint("rate=", rate), func(b *testing.B) { m.measure(b, rate) })
			}
		})
	}
}

func (m *market) measure(b *testing.B, rate int) {
	direct, advanced := m.join(b), m.join(b, engine.WithAdvance(0))
	gap := time.Second / time.Duration(rate)
	// Warm up until nearly every campaign has been a candidate.
	m.hold(b, advanced, 1000, gap, new(serverTime))
	var without, with serverTime
	for b.Loop() {
		// Ten rounds of a second are as long as a "yes" lasts, so they include its renewal.
		for range 10 {
			m.hold(b, advanced, rate, gap, &with)
			m.hold(b, direct, 10, 0, &without)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(without.cpu/without.auctions, "cpu-µs/direct")
	b.ReportMetric(with.cpu/with.auctions, "cpu-µs/advanced")
	b.ReportMetric(without.scripts/without.auctions, "script-µs/direct")
	b.ReportMetric(with.scripts/with.auctions, "script-µs/advanced")
}
