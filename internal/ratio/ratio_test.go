package ratio

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRatioIsExact(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	anySize := func() uint64 { return max(rng.Uint64()>>rng.IntN(64), 1) }
	for range 50000 {
		num, den, x := anySize(), anySize(), anySize()>>1
		if rng.IntN(2) == 0 {
			x -= x % den // an exact result is where rounding down would show
		}
		want := new(big.Int).SetUint64(x)
		want.Mul(want, new(big.Int).SetUint64(num)).Quo(want, new(big.Int).SetUint64(den))
		if !want.IsUint64() {
			require.Equal(t, uint64(math.MaxUint64), Ceil(x, num, den))
			continue
		}
		r, y := New(num, den), want.Uint64()
		require.Equal(t, y, r.Floor(x), "%d * %d/%d", x, num, den)
		least := uint64(r.Reach(y))
		require.Equal(t, y, r.Floor(least))
		require.True(t, least == 0 || r.Floor(least-1) < y)
	}
}
