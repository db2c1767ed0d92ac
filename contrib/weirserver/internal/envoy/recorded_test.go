package envoy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/testenv"
)

// The recording has the answers of envoyproxy/ratelimit, without durationUntilReset.
func TestRecordedAnswers(t *testing.T) {
	config, err := loadDir(Options{}, testenv.Data(t, "envoy/config"))
	require.NoError(t, err)
	data, err := os.ReadFile(testenv.Data(t, "envoy/calls.jsonl"))
	require.NoError(t, err)
	lines := bytes.Split(bytes.TrimSpace(data), []byte("\n"))
	require.Len(t, lines, 1500)

	for _, store := range []string{"memory", "redis"} {
		for _, protocol := range []string{"json", "grpc"} {
			t.Run(store+"-"+protocol, func(t *testing.T) {
				t.Parallel()
				var opts []engine.Option
				if store == "redis" {
					opts = append(opts, onRedis(t, redistest.Start(t).Addr))
				}
				s := New(newEngine(t, Policy(), opts...), config, Options{})
				handler, client := JSON(s), dial(t, s)
				for i, line := range lines {
					var want struct {
						Request  json.RawMessage
						Status   int
						Response map[string]any
					}
					require.NoError(t, json.Unmarshal(line, &want))
					var body []byte
					if protocol == "json" {
						w := httptest.NewRecorder()
						handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/json", bytes.NewReader(want.Request)))
						require.Equal(t, want.Status, w.Code, "line %d", i+1)
						body = w.Body.Bytes()
					} else {
						req := new(request)
						require.NoError(t, protojson.Unmarshal(want.Request, req))
						resp, err := client.ShouldRateLimit(t.Context(), req)
						require.NoError(t, err)
						body = []byte(protojson.Format(resp))
					}
					var got map[string]any
					require.NoError(t, json.Unmarshal(body, &got))
					for _, item := range got["statuses"].([]any) {
						st := item.(map[string]any)
						require.Equal(t, st["currentLimit"] != nil, st["durationUntilReset"] != nil, "line %d", i+1)
						delete(st, "durationUntilReset")
					}
					require.Equal(t, want.Response, got, "line %d", i+1)
				}
			})
		}
	}
}
