package weirio_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/weirio"
)

func ExampleNewReader() {
	perUser, err := weir.New[string](weir.TokenBucket(1<<20, time.Second, 64<<10))
	if err != nil {
		log.Fatal(err)
	}
	upload := strings.NewReader(strings.Repeat("x", 100_000))
	fmt.Println(io.Copy(io.Discard, weirio.NewReader(context.Background(), upload, perUser, "user-1")))
	// Output: 100000 <nil>
}

func ExampleNewWriter() {
	perConnection, err := weir.New[int](weir.TokenBucket(1000, time.Second, 4))
	if err != nil {
		log.Fatal(err)
	}
	w := weirio.NewWriter(context.Background(), os.Stdout, perConnection, 1)
	if _, err := io.WriteString(w, "longer than the burst\n"); err != nil {
		log.Fatal(err)
	}
	// Output: longer than the burst
}
