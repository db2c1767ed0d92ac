package verdict

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/internal/reason"
)

func TestAdviceAfterAPacedGrant(t *testing.T) {
	const day = 24 * time.Hour
	for _, tc := range []struct {
		remaining, available int64
		want                 string
	}{
		{200, 200, `"b";a=200;r=200;w=43200;t=43200`},
		{200, 3, `"b";a=3;r=3;w=1440;t=1440`},
		{200, 0, `"b";a=0;r=0;w=360;t=360`},
		{0, 0, `"b";a=0;r=0;w=43200;t=43200`},
	} {
		v := Verdict{
			Reason: reason.Granted, Name: "b", Algorithm: paced,
			Quota: 240, Remaining: tc.remaining, Available: tc.available, Window: day, ResetAfter: day / 2,
		}
		if v.NeedsPeek() {
			v.RetryAfter = v.LongestWait(1)
		}
		var f Fields
		v.Describe(&f, false, nil)
		assert.Equal(t, tc.want, f[RateLimitField])
	}
}
