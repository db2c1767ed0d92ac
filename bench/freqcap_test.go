package bench

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/freqcap"
)

const (
	advertisers, campaigns = 2000, 20_000
	candidates             = 200
	auctions               = 1 << 12 // lists of candidates
)

// adID spreads ids over all 64 bits. The campaigns come first.
func adID(i int) uint64 { return uint64(i+1) * 0x9e3779b97f4a7c15 }

func adCatalogue() (items []freqcap.Item) {
	for i := range campaigns + advertisers {
		item := freqcap.Item{ID: adID(i), Caps: []freqcap.Cap{{N: 5, Per: time.Hour}, {N: 20, Per: 24 * time.Hour}}}
		if i < campaigns {
			item.Parent, item.Caps = adID(campaigns+i%advertisers), []freqcap.Cap{{N: 3, Per: time.Hour}, {N: 10, Per: 24 * time.Hour}}
		}
		items = append(items, item)
	}
	return items
}

// shown returns the campaign of a user's nth impression. The first three are of one, which caps it.
func shown(user uint64, n int) uint64 {
	return adID(int(rand.NewPCG(user, uint64(max(n, 2))).Uint64() % campaigns))
}

func candidateLists() (lists [][candidates]uint64) {
	rng := rand.New(rand.NewPCG(1, 1))
	lists = make([][candidates]uint64, auctions)
	for i := range lists {
		for j := range lists[i] {
			lists[i][j] = adID(rng.IntN(campaigns))
		}
	}
	return lists
}

// heapAndGC returns the live heap, and the least time of a few collections.
func heapAndGC() (live uint64, least time.Duration) {
	least = time.Hour
	for range 4 {
		start := time.Now()
		runtime.GC()
		least = min(least, time.Since(start))
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc, least
}

// filledCapper gives impressions in rounds, so that many users' records grow at once.
func filledCapper(tb testing.TB, users, impressions int) *freqcap.Capper[uint64] {
	c, err := freqcap.New[uint64](adCatalogue())
	require.NoError(tb, err)
	const crowd = 2000
	for first, now := 0, time.Now(); first < users; first += crowd {
		for n := range impressions {
			for user := uint64(first); user < uint64(min(first+crowd, users)); user++ {
				if err := c.Record(user, freqcap.Impression{ID: shown(user, n), At: now}); err != nil {
					tb.Fatal(err)
				}
			}
		}
	}
	return c
}

// eachAuction runs an auction for one random user after another, on GOMAXPROCS goroutines.
func eachAuction(b *testing.B, users int, lists [][candidates]uint64, filter func(user uint64, ids []uint64, ok []bool)) {
	var seeds, open atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		rng, ok, sampled := rand.NewPCG(uint64(seeds.Add(1)), rand.Uint64()), make([]bool, candidates), int64(0)
		for i := 0; pb.Next(); i++ {
			if filter(rng.Uint64()%uint64(users), lists[i%len(lists)][:], ok); ok[i%candidates] {
				sampled++
			}
		}
		open.Add(sampled)
	})
	b.StopTimer()
	share := float64(open.Load()) / float64(b.N)
	b.ReportMetric(share, "open")
	require.True(b, b.N < 1000 || share > 0.99, "nearly every candidate should be open")
}

// BenchmarkFreqcap checks 200 candidates against two caps on each campaign and on each advertiser.
// The peer has only the campaigns' caps, in two limiters keyed by user and campaign.
func BenchmarkFreqcap(b *testing.B) {
	users, lists := int(millions(1)), candidateLists()
	for _, impressions := range []int{2, 20, 100} {
		users := min(users, users*25/impressions) // or filling it would take minutes
		var c *freqcap.Capper[uint64]
		var perUser, addedGC float64
		run := func(name string, f func(b *testing.B)) {
			b.Run(fmt.Sprintf("impressions=%d/%s", impressions, name), func(b *testing.B) {
				if c == nil {
					before, emptyGC := heapAndGC()
					c = filledCapper(b, users, impressions)
					after, fullGC := heapAndGC()
					perUser, addedGC = float64(after-before)/float64(users), (fullGC-emptyGC).Seconds()*1e3
					require.Equal(b, impressions > 2, len(c.Capped(0, nil)) > 0)
				}
				f(b)
			})
		}
		run("filter", func(b *testing.B) {
			eachAuction(b, users, lists, c.Filter)
			b.ReportMetric(perUser, "B/user")
			b.ReportMetric(addedGC, "gc-ms")
		})
		run("file", func(b *testing.B) { saveAndLoad(b, c) })
		run("take", func(b *testing.B) {
			eachAuction(b, users, lists, func(user uint64, ids []uint64, ok []bool) {
				_, taken := c.Take(user, ids[user%candidates])
				for i := range ok {
					ok[i] = taken
				}
			})
		})
	}
	var limiters []*weir.Limiter[[2]uint64]
	b.Run("impressions=20/two-peek-batches", func(b *testing.B) {
		if limiters == nil {
			limiters = pairLimiters(b, users, 20)
		}
		eachAuction(b, users, lists, func(user uint64, ids []uint64, ok []bool) {
			var keys [candidates][2]uint64
			var today [candidates]bool
			for i, id := range ids {
				keys[i] = [2]uint64{user, id}
			}
			limiters[0].PeekBatch(keys[:], ok)
			limiters[1].PeekBatch(keys[:], today[:])
			for i := range ok {
				ok[i] = ok[i] && today[i]
			}
		})
	})
}

func pairLimiters(tb testing.TB, users, impressions int) (limiters []*weir.Limiter[[2]uint64]) {
	for _, limit := range []weir.Limit{weir.SlidingLog(3, time.Hour), weir.SlidingLog(10, 24*time.Hour)} {
		l, err := weir.New[[2]uint64](limit, weir.WithMaxKeys(users*impressions))
		require.NoError(tb, err)
		for user := range uint64(users) {
			for n := range impressions {
				l.Allow([2]uint64{user, shown(user, n)})
			}
		}
		limiters = append(limiters, l)
	}
	runtime.GC()
	return limiters
}

// saveAndLoad also reports the longest Filter while it saves.
func saveAndLoad(b *testing.B, c *freqcap.Capper[uint64]) {
	var file bytes.Buffer
	var saving, loading, longest time.Duration
	for b.Loop() {
		var saved atomic.Bool
		file.Reset()
		go func() {
			defer saved.Store(true)
			start := time.Now()
			if _, err := c.WriteTo(&file); err != nil {
				b.Error(err)
			}
			saving = time.Since(start)
		}()
		ids, ok := []uint64{adID(0)}, []bool{false}
		for user := uint64(0); !saved.Load(); user++ {
			start := time.Now()
			c.Filter(user%uint64(c.Len()), ids, ok)
			longest = max(longest, time.Since(start))
		}
		loaded, err := freqcap.New[uint64](adCatalogue())
		require.NoError(b, err)
		start := time.Now()
		_, err = loaded.ReadFrom(bytes.NewReader(file.Bytes()))
		loading = time.Since(start)
		require.NoError(b, err)
		require.Equal(b, c.Len(), loaded.Len())
	}
	b.ReportMetric(saving.Seconds(), "save-s")
	b.ReportMetric(loading.Seconds(), "load-s")
	b.ReportMetric(longest.Seconds()*1e3, "longest-filter-ms")
	b.ReportMetric(float64(file.Len())/float64(c.Len()), "file-B/user")
}

// BenchmarkFreqcapPut changes catalogues of two sizes. The times include the rebuilds that Put does now and then.
func BenchmarkFreqcapPut(b *testing.B) {
	const advertiser, agencies = 3, 2
	daily := []freqcap.Cap{{N: 3, Per: 24 * time.Hour}}
	changes := []struct {
		name  string
		apply func(c *freqcap.Capper[uint64], size, i int) error
	}{
		{"replace-creative", func(c *freqcap.Capper[uint64], size, i int) error {
			if err := c.Put(freqcap.Item{ID: adID(size + i), Parent: advertiser, Caps: daily}); err != nil {
				return err
			}
			return c.Retire(adID(i))
		}},
		{"caps-above-all", func(c *freqcap.Capper[uint64], _, i int) error {
			return c.Put(freqcap.Item{ID: advertiser, Caps: daily[:i%2]})
		}},
		{"move-all", func(c *freqcap.Capper[uint64], _, i int) error {
			return c.Put(freqcap.Item{ID: advertiser, Parent: uint64(1 + i%agencies)})
		}},
	}
	for _, change := range changes {
		for _, size := range []int{2000, 200_000} {
			b.Run(fmt.Sprintf("change=%s/items=%d", change.name, size), func(b *testing.B) {
				items := []freqcap.Item{{ID: 1}, {ID: 2}, {ID: advertiser}}
				for i := range size {
					items = append(items, freqcap.Item{ID: adID(i), Parent: advertiser, Caps: daily})
				}
				c, err := freqcap.New[uint64](items)
				require.NoError(b, err)
				var longest time.Duration
				for i := 0; b.Loop(); i++ {
					start := time.Now()
					if err := change.apply(c, size, i); err != nil {
						b.Fatal(err)
					}
					longest = max(longest, time.Since(start))
				}
				b.ReportMetric(longest.Seconds()*1e3, "longest-ms")
			})
		}
	}
}
