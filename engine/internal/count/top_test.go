package count

import (
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFewNamesAreExact(t *testing.T) {
	c, long := NewTop(), strings.Repeat("x", 4096)
	assert.Empty(t, c.First(5))
	for _, name := range []string{"b", long, "", "a", long, "b", "a", long} {
		add(c, name)
	}
	want := []Entry{{long, 3}, {"a", 2}, {"b", 2}, {"", 1}}
	assert.Equal(t, want, c.First(9))
	assert.Equal(t, want[:2], c.First(2))
}

func TestFrequentNameOutlastsAConcurrentFlood(t *testing.T) {
	c := NewTop()
	var wg sync.WaitGroup
	for range 1000 {
		add(c, "frequent")
	}
	for g := range 8 {
		wg.Go(func() {
			for i := range 2000 {
				add(c, strconv.Itoa(g*2000+i))
				add(c, "frequent")
			}
			assert.Equal(t, "frequent", c.First(1)[0].Name)
		})
	}
	wg.Wait()
	all := c.First(1000)
	require.LessOrEqual(t, len(all), sets*ways)
	assert.Equal(t, Entry{"frequent", 17_000}, all[0])
}

func add(c *Top, name string) { c.Add(name, crc32.ChecksumIEEE([]byte("seed"+name))) }
