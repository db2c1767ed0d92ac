package weirhttp_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/weirhttp"
)

func ExampleTransport() {
	perHost, err := weir.New[string](weir.TokenBucket(10, time.Second, 5))
	if err != nil {
		log.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "300")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()

	client := &http.Client{Transport: &weirhttp.Transport{Limiter: perHost}, Timeout: time.Minute}
	defer client.CloseIdleConnections()

	// The second request would wait past its timeout, so it fails at once.
	for range 2 {
		resp, err := client.Get(server.URL)
		if err != nil {
			fmt.Println("held back:", errors.Is(err, weir.ErrLimited))
			continue
		}
		fmt.Println(resp.Status)
		_ = resp.Body.Close()
	}
	// Output:
	// 429 Too Many Requests
	// held back: true
}
