package api

import (
	"bytes"
	"context"
	"errors"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// with takes headers as names and values in turn.
func (s server) with(method, target, body string, headers ...string) answer {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return s.serve(r)
}

type logged struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logged) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func captureLog(t *testing.T) *logged {
	l := new(logged)
	log.SetOutput(l)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return l
}

func TestPatchKeepsWhatItDoesNotName(t *testing.T) {
	s := start(t, Config{})
	const path, rest = "/v1/tenants/a", `"plan":"jobs","zone":"Asia/Tokyo"`
	for _, step := range [][2]string{
		{`{"zone":"Asia/Tokyo","billing_day":5}`, `{"zone":"Asia/Tokyo","billing_day":5}`},
		{`{"plan":"jobs","overrides":{"slots":"in-flight 2"}}`, `{` + rest + `,"billing_day":5,"overrides":{"slots":"in-flight 2"}}`},
		{`{"billing_day":null,"overrides":{"units":"total 5"}}`, `{` + rest + `,"overrides":{"slots":"in-flight 2","units":"total 5"}}`},
		{`{"overrides":{"SLOTS":null}}`, `{` + rest + `,"overrides":{"units":"total 5"}}`},
		{`{"overrides":{}}`, `{` + rest + `,"overrides":{"units":"total 5"}}`},
		{`{"overrides":null}`, `{` + rest + `}`},
		{`{"start":"2027-03-01","hours":["09:00-12:00","13:00-17:00"]}`, `{` + rest + `,"start":"2027-03-01","hours":["09:00-12:00","13:00-17:00"]}`},
		{`{"end":"2027-03-09","hours":["10:00-11:00"]}`, `{` + rest + `,"start":"2027-03-01","end":"2027-03-09","hours":["10:00-11:00"]}`},
		{`{"start":null,"end":null,"hours":null}`, `{` + rest + `}`},
	} {
		s.want(204, "PATCH", path, step[0])
		assert.JSONEq(t, step[1], s.do("GET", path, "").Body.String(), step[0])
	}
	for _, bad := range []string{
		``, `null`, `[]`, `{"plan":"gold"}`, `{"plan":1}`, `{"Plan":"free"}`, `{"plan":"a","plan":"b"}`,
		`{"zone":"Mars"}`, `{"end":"2027-02-30"}`, `{"overrides":{"nope":"1/s"}}`, `{"overrides":{"a\ud800":null}}`,
	} {
		s.want(400, "PATCH", path, bad)
	}
	assert.JSONEq(t, `{`+rest+`}`, s.do("GET", path, "").Body.String())
}

// readOnlyStore has no tenants, and takes none.
type readOnlyStore struct{}

func (readOnlyStore) Do(_ context.Context, call *engine.Call) error {
	switch {
	case call.Op == engine.OpValidate:
		call.Replicas, call.Features = 1, ^engine.FeatureOnce
	case call.Op != engine.OpTenants || call.Tenants.Action != engine.TenantsChanged:
		return errors.New("the store is down")
	}
	return nil
}

func TestAStoreFailureIsNotTheCallersMistake(t *testing.T) {
	s := startOn(t, policy, Config{}, engine.WithStore(readOnlyStore{}))
	for _, method := range []string{"PUT", "PATCH", "DELETE"} {
		assert.Contains(t, s.want(503, method, "/v1/tenants/a", `{"plan":"jobs"}`)["detail"], "is down")
	}
	s.want(400, "PUT", "/v1/tenants/a", `{"plan":"gold"}`)
}

func TestIdempotencyKey(t *testing.T) {
	bubble(t, Config{}, func(t *testing.T, s server) {
		const charge, credit = `{"tenant":"acme","cost":30}`, `{"limit":"units","units":5}`
		for _, key := range []string{"a", "a", strings.Repeat("b", 255), "a"} {
			assert.Equal(t, 200, s.with("POST", "/v1/charge", charge, keyHeader, key).Code)
			assert.Equal(t, 204, s.with("POST", "/v1/tenants/acme/credit", credit, keyHeader, key).Code)
		}
		for _, bad := range []answer{
			s.with("POST", "/v1/charge", charge, keyHeader, ""),
			s.with("POST", "/v1/charge", charge, keyHeader, strings.Repeat("b", 256)),
			s.with("POST", "/v1/tenants/acme/credit", credit, keyHeader, "c", keyHeader, "d"),
			s.with("POST", "/v1/take", charge, keyHeader, "c"),
			s.with("POST", "/v1/tenants/acme/reset", `{"limit":"units"}`, keyHeader, "c"),
		} {
			assert.Equal(t, 400, bad.Code)
			assert.Contains(t, bad.json["detail"], keyHeader)
		}
		assert.Equal(t, []float64{50, 0, 0}, s.used("acme", ""))
	})
}

func TestAChangeIsSavedAndLoggedBeforeItsAnswer(t *testing.T) {
	lines, dir := captureLog(t), t.TempDir()
	s := startOn(t, policy, Config{}, engine.WithSnapshot(filepath.Join(dir, "usage"), 0))
	grant := s.post(200, "take", `{"tenant":"acme","cost":50,"hold_seconds":600}`)["grant"]
	// afterCrash starts a server on what is on the disk now.
	afterCrash := func() server {
		copied := t.TempDir()
		require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
		return startOn(t, policy, Config{}, engine.WithSnapshot(filepath.Join(copied, "usage"), 0))
	}
	s.want(204, "PUT", "/v1/tenants/a", `{"plan":"jobs"}`)
	assert.Equal(t, "jobs", afterCrash().want(200, "GET", "/v1/tenants/a", "")["plan"])
	s.want(204, "PATCH", "/v1/tenants/a", `{"plan":"roomy"}`)
	assert.Equal(t, "roomy", afterCrash().want(200, "GET", "/v1/tenants/a", "")["plan"])
	s.want(204, "DELETE", "/v1/tenants/a", "")
	afterCrash().want(404, "GET", "/v1/tenants/a", "")
	s.post(204, "tenants/acme/credit", `{"limit":"units","units":5}`)
	assert.Equal(t, []float64{45, 0, 1}, afterCrash().used("acme", ""))
	s.post(204, "tenants/acme/reset", `{"limit":"units"}`)
	assert.Equal(t, []float64{0, 0, 1}, afterCrash().used("acme", ""))
	s.with("POST", "/v1/charge", `{"tenant":"acme","cost":3}`, keyHeader, "k")
	restarted := afterCrash()
	assert.Equal(t, []float64{3, 0, 1}, restarted.used("acme", ""))
	restarted.post(204, "settle", `{"grant":%q,"costs":{"tokens":9}}`, grant)
	restarted.post(404, "cancel", `{"grant":%q}`, grant)
	assert.Equal(t, []float64{3, 9, 0}, restarted.used("acme", ""))
	for _, action := range []string{"put", "patch", "delete", "credit", "reset"} {
		assert.Contains(t, lines.String(), "administrative change action="+action+" tenant=a")
	}
}
