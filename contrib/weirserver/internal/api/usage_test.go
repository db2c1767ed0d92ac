package api

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

const billedPolicy = "default_plan: p\nplans: {p: [{name: month, limit: calendar 100/month, weighted: true, keep: true}]}"

func (s server) charge(tenant string, cost int64) {
	_, err := s.engine.Charge(s.t.Context(), engine.Request{Tenant: tenant, Cost: cost})
	require.NoError(s.t, err)
}

func (s server) listed(query string) (tenants []string, cursor string) {
	page := s.want(200, "GET", "/v1/usage?"+query, "")
	for _, entry := range page["usage"].([]any) {
		tenants = append(tenants, entry.(object)["tenant"].(string))
	}
	cursor, _ = page["next_cursor"].(string)
	return tenants, cursor
}

func TestUsagePagesHaveEachKeyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startOn(t, billedPolicy, Config{})
		var want []string
		for i := range 100 {
			want = append(want, fmt.Sprint("t", i+1))
			s.charge(want[i], int64(i+1))
		}
		for query, want := range map[string][]string{
			"page_size=all": want, "page_size=100": want, "near=98": {"t98", "t99", "t100"}, "near=101": nil,
			"tenant=t7&limit=Month": {"t7"}, "period=closed": nil,
		} {
			got, cursor := s.listed(query)
			assert.ElementsMatch(t, want, got, query)
			assert.Empty(t, cursor, query)
		}
		assert.Contains(t, s.do("GET", "/v1/usage?format=csv&page_size=7", "").Header().Get("Link"), `rel="next"`)

		met := map[string]int{}
		for query := ""; ; {
			page, cursor := s.listed("page_size=7" + query)
			for _, tenant := range page {
				met[tenant]++
				s.charge(tenant, 1)
			}
			if cursor == "" {
				break
			}
			assert.Len(t, page, 7)
			s.charge("new-"+cursor, 1)
			query = "&cursor=" + cursor
		}
		for _, tenant := range want {
			assert.Equal(t, 1, met[tenant], tenant)
		}

		time.Sleep(32 * 24 * time.Hour)
		assert.Equal(t, "limit,tenant,subject,labels,start,end,used,quota\nmonth,t7,,,2000-01-01T00:00:00Z,2000-02-01T00:00:00Z,8,100\n",
			s.with("GET", "/v1/usage?period=closed&tenant=t7", "", "Accept", "text/csv").Body.String())
		for _, bad := range []string{
			"limit=nope", "limit=nope&format=csv", "tenant=", "period=last", "near=-1", "near=0.8", "page_size=0", "page_size=50001",
			"cursor=abc", "format=xml", "what=1", "near=1&near=2", "%zz", "page_size=all&cursor=" + strings.Repeat("A", 22),
		} {
			s.want(400, "GET", "/v1/usage?"+bad, "")
		}
	})
	assert.True(t, isNear(&engine.Entry{Used: math.MaxInt64, Quota: math.MaxInt64}, 100))
	assert.False(t, isNear(&engine.Entry{Used: math.MaxInt64 - 1, Quota: math.MaxInt64}, 100))
}

func TestAPageIsBoundedAndKeepsAKeyTogether(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	p, err := readPage(func(yield func(engine.Entry, error) bool) {
		for i := range 30 {
			yield(engine.Entry{Tenant: fmt.Sprint(i / 2), Subject: long}, nil)
		}
	}, position{}, 1000)
	require.NoError(t, err)
	assert.Len(t, p.rows, 12)
	p.trim(1)
	assert.Len(t, p.rows, 2)
}

func TestTenantsTextSurvivesAList(t *testing.T) {
	s := startOn(t, billedPolicy, Config{})
	cells := map[string]string{
		"acme": "acme", "é \"a\",b": "é \"a\",b", "=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@a": "'@a", " =1": "' =1", "\t=1": "'%09=1",
		"007": "'007", "'a": "''a", "TRUE": "'TRUE", "Mar-1": "'Mar-1", "a;=1": "a%3B=1", "a\r\n=1": "a%0D%0A=1", "a\xff": "a%FF", "a%FF": "a%25FF",
	}
	var tenants, fromCSV, fromJSON []string
	for tenant := range cells {
		tenants = append(tenants, tenant)
		s.charge(tenant, 1)
	}
	lines, err := csv.NewReader(s.do("GET", "/v1/usage?format=csv", "").Body).ReadAll()
	require.NoError(t, err)
	for _, line := range lines[1:] {
		tenant, err := url.PathUnescape(strings.TrimPrefix(line[1], "'"))
		require.NoError(t, err)
		assert.Equal(t, cells[tenant], line[1])
		fromCSV = append(fromCSV, tenant)
	}
	assert.ElementsMatch(t, tenants, fromCSV)

	var page struct{ Usage []listedUsage }
	require.NoError(t, json.Unmarshal(s.do("GET", "/v1/usage", "").Body.Bytes(), &page))
	for _, entry := range page.Usage {
		if entry.Escaped != nil {
			entry.Tenant, err = url.PathUnescape(entry.Escaped.Tenant)
			require.NoError(t, err)
		}
		fromJSON = append(fromJSON, entry.Tenant)
	}
	assert.ElementsMatch(t, tenants, fromJSON)
}

func TestAListThatFailsNeverLooksComplete(t *testing.T) {
	for _, asCSV := range []bool{false, true} {
		for _, before := range []int{1, 1000} {
			web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				sendList(&listWriter{w: w}, func(yield func(engine.Entry, error) bool) {
					for range before {
						yield(engine.Entry{Tenant: strings.Repeat("t", 100)}, nil)
					}
					yield(engine.Entry{}, errors.New("the store is down"))
				}, asCSV, "")
			}))
			t.Cleanup(web.Close)
			res, err := web.Client().Get(web.URL)
			require.NoError(t, err)
			body, err := io.ReadAll(res.Body)
			require.NoError(t, res.Body.Close())
			if before == 1 {
				assert.Equal(t, 503, res.StatusCode)
				continue
			}
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			assert.False(t, json.Valid(body))
			_, err = csv.NewReader(strings.NewReader(string(body))).ReadAll()
			assert.Error(t, err)
		}
	}
	old := httptest.NewRequest("GET", "/v1/usage?format=csv", nil)
	old.ProtoMinor = 0
	assert.Equal(t, 505, start(t, Config{}).serve(old).Code)
}

func TestExplain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startOn(t, `
default_plan: p
global: [{name: all, limit: 100/h}]
plans:
  p:
    - {name: units, limit: calendar 10/month, weighted: true}
    - {name: trial, limit: sliding-log 1/h, shadow: true}
    - {name: search, limit: 5/h, routes: [/search]}
`, Config{})
		explain := func(status int, route string, cost int) (lines []string) {
			for _, l := range s.post(status, route, `{"cost":%d,"route":"/a","explain":true}`, cost)["limits"].([]any) {
				l := l.(object)
				lines = append(lines, fmt.Sprint(l["name"], " ", l["reason"], " ", l["remaining"]))
			}
			return lines
		}
		for _, route := range []string{"peek", "take"} {
			assert.Equal(t, []string{"all granted 99", "units granted 4", "trial granted 0"}, explain(200, route, 6))
		}
		for _, route := range []string{"peek", "take"} {
			assert.Equal(t, []string{"all granted 99", "units limited 4", "trial limited 0"}, explain(429, route, 6))
		}
		assert.Equal(t, []string{"all granted 98", "units limited 0", "trial limited 0"}, explain(429, "charge", 6))
		assert.NotContains(t, s.post(429, "take", `{}`), "limits")
		assert.Contains(t, s.post(400, "take", `{"explain":1}`)["detail"], "true or false")
		assert.EqualValues(t, 2, s.engine.Stats().Denials[engine.Limited])
	})
}

func BenchmarkListUsage(b *testing.B) {
	a := New(newEngine(b, billedPolicy, engine.WithMaxKeys(2_000_000)), Config{})
	for i := range 1_000_000 {
		_, err := a.engine.Charge(b.Context(), engine.Request{Tenant: fmt.Sprint("tenant-", i)})
		require.NoError(b, err)
	}
	for _, query := range []string{"page_size=10000", "page_size=all", "format=csv"} {
		b.Run(query, func(b *testing.B) {
			for b.Loop() {
				w := &discard{header: http.Header{}}
				a.Admin().ServeHTTP(w, httptest.NewRequest("GET", "/v1/usage?"+query, nil))
				require.Equal(b, 200, w.status)
			}
		})
	}
}
