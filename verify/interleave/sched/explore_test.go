package sched

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// toy returns a builder of a random program, whose runs add what they saw to outcomes.
func toy(seed uint64, outcomes map[string]bool) func() Program {
	return func() Program {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			words [2]int64
			mu    Mutex
			busy  Bool
			held  int64 // by whom busy last was
			saw   [4]int64
			calls [4]Call
		)
		p := Program{Threads: make([][]*Call, 3)}
		// The last call is some thread's second.
		for id, thread := range [...]int{0, 1, 2, random.IntN(3)} {
			word, other, mine := &words[random.IntN(2)], &words[random.IntN(2)], int64(id+1)
			bodies := [...]func(){
				func() { saw[id] = Load(word) },
				func() { Store(word, mine) },
				func() { saw[id] = Swap(word, mine) + 8*Load(other) },
				func() { CompareAndSwap(word, 0, mine) },
				func() { mu.Lock(); saw[id] = Swap(word, mine); mu.Unlock() },
				func() {
					for !busy.CompareAndSwap(false, true) {
						Gosched()
					}
					saw[id], held = held, mine
					busy.Store(false)
				},
			}
			calls[id] = Call{ID: id, Do: bodies[random.IntN(len(bodies))]}
			p.Threads[thread] = append(p.Threads[thread], &calls[id])
		}
		p.Check = func() error {
			outcomes[fmt.Sprint(words, saw, calls[0].After, calls[1].After, calls[2].After, calls[3].After)] = true
			return nil
		}
		return p
	}
}

func TestReversingRacesLosesNoOutcome(t *testing.T) {
	few, many := 0, 0
	for seed := range uint64(40) {
		reduced, plain := map[string]bool{}, map[string]bool{}
		s := search{build: toy(seed, reduced), shared: everyStep, reduce: true}
		_, err := s.until(func(*run) bool { return false })
		require.NoError(t, err, seed)
		stats, err := ExploreUnreduced(toy(seed, plain))
		require.NoError(t, err, seed)
		require.Equal(t, plain, reduced, seed)
		few, many = few+s.Runs, many+stats.Runs
	}
	t.Logf("%d runs stand for %d", few, many)
	require.Less(t, few, many/2)
}
