package envoy

import (
	"errors"
	"io"
	"net/http"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
)

const maxBody = 1 << 20

// JSON serves s in protobuf's JSON form, for any method: 200 for OK, 429 for OVER_LIMIT, and
// 400 or 413, with the cause as plain text, for a bad request.
func JSON(s rlsv3.RateLimitServiceServer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var resp *response
		var body []byte
		req, err := readRequest(http.MaxBytesReader(w, r.Body, maxBody))
		if err == nil {
			resp, err = s.ShouldRateLimit(r.Context(), req)
		}
		if err == nil {
			body, err = protojson.Marshal(resp)
		}
		if err != nil {
			code := http.StatusBadRequest
			if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
				code = http.StatusRequestEntityTooLarge
			}
			http.Error(w, http.StatusText(code)+": "+status.Convert(err).Message(), code)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if resp.GetOverallCode() == codeOver {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = w.Write(body) // the client has gone
	})
}

func readRequest(r io.Reader) (*request, error) {
	body, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	if err := checkJSON(body); err != nil {
		return nil, err
	}
	req := new(request)
	if err := protojson.Unmarshal(body, req); err != nil {
		return nil, err
	}
	return req, nil
}
