package fleet

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

// These timelines reach the edges that seeds seldom do. Their calls take no time.

// take makes up to n requests, each once the keeper has answered the last, until one is denied.
func (r *replica) take(n int) (grants []event) {
	for range n {
		res, err := r.Take(r.w.t.Context(), engine.Request{})
		if synctest.Wait(); !assert.NoError(r.w.t, err) || !res.Allowed {
			break
		}
		grants = append(grants, event{r.w.now(), 1})
	}
	return grants
}

func TestFaultsOfAClockDoNotStretchABlock(t *testing.T) {
	for name, r := range map[string]*replica{
		"slow":   {ppm: -999},
		"asleep": {pause: span{99*ms + 1, 100 * ms}, asleep: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, network{}, time.Hour)
				w.add(r, 1, global("1000/s"), engine.WithClock(r), engine.WithAdvance(100*ms)).take(10)
				isLocal := func(at time.Duration) bool {
					time.Sleep(at - w.elapsed())
					before := r.Stats().Local
					return len(r.take(1)) == 1 && r.Stats().Local > before
				}
				assert.True(t, isLocal(70*ms))
				assert.True(t, isLocal(99*ms))
				assert.False(t, isLocal(100*ms))
			})
		})
	}
}

// The second replica's draw absorbs the debt of the first's, whose block is then left to lapse.
func TestFaultsOfAnAbandonedBlockDoNotFreeAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limit{"token-bucket", 1000, 1000, time.Second}
		w, p := newWorld(t, network{}, time.Hour), global(l.String())
		first, second := w.add(new(replica), 1, p, engine.WithAdvance(100*ms)), w.add(new(replica), 1, p, engine.WithAdvance(100*ms))
		direct := w.add(new(replica), 1, p)
		grants := first.take(9)
		time.Sleep(50 * ms)
		grants = append(grants, second.take(9)...)
		time.Sleep(99 * ms)
		grants = append(grants, direct.take(2000)...)
		late := second.take(2000)
		assert.NotEmpty(t, late)
		assert.LessOrEqual(t, l.bucketExcess(append(grants, late...), nil, 0), int64(0))
	})
}
