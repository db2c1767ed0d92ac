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

func TestATotalHasNoTimes(t *testing.T) {
	for why, wait := range map[reason.Reason]time.Duration{reason.Granted: 0, reason.Limited: Never} {
		v := Verdict{Reason: why, Name: "b", Algorithm: total, Quota: 9, Remaining: 2, Available: 2, RetryAfter: wait, ResetAfter: Never}
		var f Fields
		v.Describe(&f, true, nil)
		assert.Equal(t, Fields{PolicyField: `"b";q=9`, RateLimitField: `"b";a=2;r=2`, XLimitField: "9", XRemainingField: "2"}, f)
		assert.Equal(t, Never, v.Reset())
	}
}
