package fleet

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

var long = flag.Bool("long", false, "measure the figures at 50,000 a second, on 8 and 64 replicas")

// load gives the requests at a time, as a multiple of the limit, and the share of the replicas that get them.
type load struct {
	name string
	at   func(t time.Duration) (height, from, width float64)
	// The least that the fleet must grant, of what an exact limiter does.
	least float64
	hold  time.Duration
}

func steady(height, least float64) load {
	return load{fmt.Sprint(height, "x"), func(time.Duration) (_, _, _ float64) { return height, 0, 1 }, least, 0}
}

func spikes(t time.Duration) (height, from, width float64) {
	if t%(500*ms) < 50*ms {
		return 10, 0, 1
	}
	return 0.3, 0, 1
}

func moving(t time.Duration) (height, from, width float64) {
	return 2, float64(t/(250*ms)%4) / 4, 0.25
}

func TestFigures(t *testing.T) {
	loads := []load{steady(0.5, 0.999), steady(1.2, 0.98), steady(2, 0.98)}
	rate, fleets := int64(3000), []int{4}
	if *long {
		rate, fleets = 50_000, []int{8, 64}
		// The promise is for steady loads. The floors of the others only guard what has been measured.
		loads = append(loads, steady(10, 0.98), load{"spikes", spikes, 0.6, 0}, load{"spikes,hold=20ms", spikes, 0.8, 20 * ms}, load{"moving", moving, 0.8, 0})
	}
	for _, replicas := range fleets {
		for _, algorithm := range algorithms {
			for _, load := range loads {
				t.Run(fmt.Sprintf("%d/%s/%s", replicas, algorithm, load.name), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { measure(t, replicas, algorithm, rate, load) })
				})
			}
		}
	}
}

// measure runs a load for 4 s from a cold start, with a round trip of 0.5 ms. The exact limiter is
// the model, asked directly. A bucket's burst is a fifth of a second, so that it soon runs out.
func measure(t *testing.T, replicas int, algorithm string, rate int64, load load) {
	const length, grain = 4 * time.Second, 50 * time.Microsecond
	l := limit{algorithm, rate, rate / 5, time.Second}
	if algorithm == "calendar" {
		l.n *= 2 // for each side of midnight
	}
	w := newWorld(t, network{delay: ms / 4}, length/2)
	p := policy([]engine.Rule{{Name: "global", Limit: l.String()}})
	for range replicas {
		w.add(new(replica), 1, p, engine.WithAdvance(load.hold))
	}
	// A first request shows what the store is sent for this limit.
	exact, call := model{}, engine.Call{Op: engine.OpTake}
	w.onCall = func(_ *replica, sent *engine.Call, _ *trip) {
		call.Checks, w.onCall = append(call.Checks, sent.Checks...), nil
	}
	_, err := w.replicas[0].Peek(t.Context(), engine.Request{})
	assert.NoError(t, err)

	var requests int
	var granted, ideal [2]float64 // in each half
	rng, at := rand.New(rand.NewPCG(1, 2)), w.elapsed()
	w.drive(func() (time.Duration, arrival) {
		height, from, width := load.at(at)
		if at += time.Duration(rng.ExpFloat64() / (height * float64(rate)) * 1e9); at >= length {
			return 0, nil
		}
		half := at / (length / 2)
		if exact.take(&call, w.epoch+int64(at)); call.Checks[0].Allowed {
			ideal[half]++
		}
		requests++
		r := w.replicas[int((from+width*rng.Float64())*float64(replicas))]
		return at.Truncate(grain), func(ctx context.Context, _ *trip) {
			if res, _ := r.Take(ctx, engine.Request{}); res.Allowed {
				w.locked(func() { granted[half]++ })
			}
		}
	})
	w.close()
	share, warm, each := (granted[0]+granted[1])/(ideal[0]+ideal[1]), granted[1]/ideal[1], float64(requests)/float64(w.calls)
	t.Logf("%s: %.2f%% of exact, %.2f%% in the second half, %.0f requests for each call", t.Name(), 100*share, 100*warm, each)
	if algorithm == "token-bucket" && load.least < 0.999 {
		// As an overload begins, a bucket loses up to a hold's worth of its burst, once.
		share = warm
	}
	assert.GreaterOrEqual(t, share, load.least)
	if load.hold == 0 { // a short one leaves the key too quiet for blocks between spikes
		assert.Greater(t, each, 4.0)
	}
}
