package main

import (
	"math"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestFindBudget(t *testing.T) {
	const none, groups, top = math.MaxInt64, "proc/self/cgroup", "sys/fs/cgroup/"
	for _, tt := range []struct {
		flagged, goLimit int64
		files            map[string]string
		want             int64
		source           string
	}{
		{1 << 30, 1 << 29, nil, 1 << 30, "-max-memory"},
		{0, 1 << 29, map[string]string{groups: "0::/\n", top + "memory.max": "1000\n"}, 1 << 29, "GOMEMLIMIT"},
		{0, none, map[string]string{groups: "0::/\n", top + "memory.max": "1000\n"}, 1000, "cgroup"},
		{0, none, map[string]string{groups: "0::/a/b\n", top + "a/b/memory.max": "max\n", top + "a/memory.max": "2000\n"}, 2000, "cgroup"},
		{0, none, map[string]string{groups: "4:cpu,memory:/a\n0::/\n", top + "memory/a/memory.limit_in_bytes": "3000\n"}, 3000, "cgroup"},
		{0, none, map[string]string{groups: "4:memory:/docker/a\n", top + "memory/memory.limit_in_bytes": "4000\n"}, 4000, "cgroup"},
		{0, none, map[string]string{groups: "4:memory:/\n", top + "memory/memory.limit_in_bytes": "9223372036854771712\n"}, 8 << 20, "machine"},
		{0, none, map[string]string{"proc/meminfo": ""}, assumedMemory, "default"},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:    8192 kB\n")}}
		for name, text := range tt.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		got, source := findBudget(tt.flagged, tt.goLimit, root)
		assert.Equal(t, tt.want, got, "%+v", tt)
		assert.Equal(t, tt.source, source, "%+v", tt)
	}
}
