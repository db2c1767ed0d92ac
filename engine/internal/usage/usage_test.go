package usage

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/clock"
)

// fixture is Records under one plan, on a clock that the test moves.
type fixture struct {
	*Records
	t   *testing.T
	now time.Time
}

func (b *fixture) Now() time.Time { return b.now }

func newFixture(t *testing.T, entries ...plan.Entry) *fixture {
	b := &fixture{t: t, now: time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)}
	b.Records = New(clock.New(b))
	var catalog plan.Catalog
	catalog.Meters.Wall = b.clock.Wall()
	p, err := catalog.Compile(plan.Source{DefaultPlan: "free", Plans: map[string][]plan.Entry{"free": entries, "bare": nil}}, nil)
	require.NoError(t, err)
	b.Reload(p, nil, nil)
	return b
}

func (b *fixture) set(tenant string, s plan.Settings) {
	terms, err := b.Policy().Terms(tenant, s, plan.BySetTenant, nil)
	require.NoError(b.t, err)
	b.SetTerms(tenant, terms)
}

func override(limit string) plan.Settings {
	return plan.Settings{Overrides: map[string]string{"n": limit}}
}

// apply runs op on all of a subject's limits.
func (b *fixture) apply(op Op, purpose Purpose, tenant, subject string, cost int64) []Check {
	c := new(Call)
	c.Op = op
	c.Caller = Caller{Tenant: tenant, Subject: subject}
	b.Identify(c)
	c.Replace(c.Terms.Steps(), purpose, cost)
	b.Apply(c)
	return c.Checks()
}

// column returns the first column of the record of acme's subject u.
func (b *fixture) column() *plan.Column {
	var r record
	b.find(&r, b.Policy().Subjects, &Caller{Tenant: "acme", Subject: "u"})
	require.True(b.t, r.alive())
	return &r.layout.Columns[0]
}

func TestAKeyIsConvertedAtItsNextUseThroughTheChangesThatItMissed(t *testing.T) {
	b := newFixture(t, plan.Entry{Name: "n", Limit: "1/s burst=100", Per: "subject"})
	b.apply(Take, Spend, "acme", "u", 100)
	first := b.column()
	for _, s := range []plan.Settings{override("2/s burst=100"), {Plan: "bare"}, override("4/s burst=100")} {
		b.now = b.now.Add(10 * time.Second)
		b.set("acme", s)
	}
	b.now = b.now.Add(time.Second)
	assert.Same(t, first, b.column(), "no change has touched the record")
	assert.Len(t, b.missed("acme", first), 2)
	assert.Empty(t, b.missed("other", first))

	// It drained at 2/s while it was parked, too.
	assert.EqualValues(t, 100-10*1-20*2-1*4, b.apply(Peek, Read, "acme", "u", 0)[0].Used)
	assert.Empty(t, b.missed("acme", b.column()))
}

func TestChangesAreBoundedAndGoWithTheLastRecord(t *testing.T) {
	b := newFixture(t, plan.Entry{Name: "n", Limit: "1/s", Per: "subject"})
	b.set("idle", override("2/s"))
	assert.Zero(t, b.changes.Size(), "a tenant with no records needs none")

	b.apply(Take, Spend, "acme", "u", 1)
	for i := range 2 * maxChanges {
		b.set("acme", override(fmt.Sprint(2+i, "/s")))
	}
	assert.Len(t, b.missed("acme", b.column()), maxChanges)
	b.now = b.now.Add(time.Hour)
	b.Sweep()
	assert.Zero(t, b.changes.Size())
}

func TestHoldingsAddUpToWhatTheRecordsHold(t *testing.T) {
	b := newFixture(t,
		plan.Entry{Name: "n", Limit: "sliding-log 500/m", Per: "subject"},
		plan.Entry{Name: "hour", Limit: "fixed-window 9000/h", Per: "subject"})
	tenants := []string{"a", "b", strings.Repeat("c", 200)}
	settings := []plan.Settings{{}, override("sliding-log 40/m"), override("9/s"), {Plan: "bare"}, override("sliding-log 900/m")}
	random := rand.New(rand.NewPCG(1, 2))
	var most int64
	for step := range 2000 {
		tenant, subject, cost := tenants[random.IntN(3)], strconv.Itoa(random.IntN(8)), 1+random.Int64N(90)
		switch random.IntN(12) {
		case 0:
			b.set(tenant, settings[random.IntN(len(settings))])
		case 1:
			b.now = b.now.Add(time.Duration(random.IntN(40)) * time.Second)
		case 2:
			b.Sweep()
		case 3:
			b.apply(Reset, Spend, tenant, subject, 0)
		case 4:
			b.apply(Credit, Spend, tenant, subject, cost)
		case 5:
			b.apply(Charge, Spend, tenant, subject, cost)
		default:
			b.apply(Take, Spend, tenant, subject, cost)
		}
		if step%10 != 0 {
			continue
		}
		want := map[string]holding{}
		walk(b.others, func(r *record, tenant string) {
			sum, h := want[tenant], r.holding()
			want[strings.Clone(tenant)] = holding{sum.records + h.records, sum.bytes + h.bytes}
		})
		for _, tenant := range tenants {
			require.Equal(t, want[tenant], b.holdingOf(tenant), "step %d", step)
			most = max(most, want[tenant].bytes)
		}
	}
	assert.Greater(t, most, int64(8000), "some logs have grown")
	b.now = b.now.Add(2 * time.Hour)
	b.Sweep()
	assert.Zero(t, b.held.Size())
}
