package route

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMatchKeepsOrder(t *testing.T) {
	var tree Tree
	for limit, routes := range [][]string{1: {"/a/b", "/a", "/*"}, 2: {"/c"}, 4: {"/"}, 5: {"/a/{id}"}} {
		for _, route := range routes {
			require.NoError(t, tree.Add(route, limit, false))
		}
	}
	assert.Equal(t, []int32{1, 3, 4, 5}, tree.Match("", "/a/b", []int32{3}))
	assert.Equal(t, []int32{1, 2, 4, 5}, tree.Match("", "/a/../c", nil))
	assert.Empty(t, new(Tree).Match("GET", "/a", nil))
}

func TestExceptionIsForOneLimit(t *testing.T) {
	var tree Tree
	require.NoError(t, tree.Add("/a", 0, false))
	require.NoError(t, tree.Add("/a", 1, false))
	require.NoError(t, tree.Add("/a/b", 0, true))
	assert.Equal(t, []int32{1}, tree.Match("", "/a/b", nil))
}

// The other routes' nodes are rigged to match anything that visits them.
func TestMatchLeavesOtherRoutesAlone(t *testing.T) {
	var tree Tree
	for i := range 500 {
		require.NoError(t, tree.Add(fmt.Sprintf("GET /api/r%d/{id}", i), i, false))
	}
	require.Len(t, tree.child.children, 499)
	for segment, other := range tree.child.children {
		if segment != "r250" {
			other.ends = []end{{limit: -1}}
		}
	}
	found := make([]int32, 0, 4)
	for _, path := range []string{"/api/r250/7", "/api//r%3250/7"} {
		assert.Zero(t, testing.AllocsPerRun(10, func() { found = tree.Match("GET", path, found[:0]) }), path)
		assert.Equal(t, []int32{250}, found)
	}
}
