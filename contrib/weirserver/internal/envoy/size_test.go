package envoy

import (
	"slices"
	"testing"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func TestSizeIsCheckedBeforeDecoding(t *testing.T) {
	entry := &ratelimitv3.RateLimitDescriptor_Entry{Key: `"[{\`, Value: "}]{["}
	for _, tt := range []struct {
		descriptors, entries int
		want                 string
	}{
		{maxDescriptors, 2, ""},
		{2, maxEntries, ""},
		{maxDescriptors + 1, 0, "has 257 descriptors"},
		{2, maxEntries + 1, "descriptor 1 has 65 entries"},
	} {
		d := &ratelimitv3.RateLimitDescriptor{
			Entries: slices.Repeat([]*ratelimitv3.RateLimitDescriptor_Entry{entry}, tt.entries),
			Limit:   &ratelimitv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1},
		}
		req := &request{Descriptors: slices.Repeat([]*ratelimitv3.RateLimitDescriptor{d}, tt.descriptors)}
		wire, err := proto.Marshal(req)
		require.NoError(t, err)
		text, err := protojson.Marshal(req)
		require.NoError(t, err)
		items, wireErr := CheckWire(wire)
		assert.Equal(t, tt.descriptors*(1+tt.entries), items)
		for _, err := range []error{wireErr, checkJSON(text)} {
			if tt.want == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tt.want)
			}
		}
	}
}
