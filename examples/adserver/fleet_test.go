package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/redistest"
)

// A flight buys about four ads, and may be spent at once.
const (
	smallBudget = 12_000
	smallPolicy = `plans: {campaign: [{name: flight, limit: paced 12000/flight ahead=336h, weighted: true}]}`
)

// TestMain lets the test binary be an ad server, which ends when its parent does.
func TestMain(m *testing.M) {
	if os.Getenv("ADSERVER_CHILD") == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	budgetPolicy = []byte(smallPolicy)
	main()
}

type process struct {
	cmd *exec.Cmd
	url string
}

// startProcess tries again if the server does not come up, since a busy machine can make Redis time out.
func startProcess(t *testing.T, redis string) *process {
	program, err := os.Executable()
	require.NoError(t, err)
	for range 10 {
		p := &process{cmd: exec.Command(program, "-addr", "127.0.0.1:0", "-redis", redis)}
		p.cmd.Env = append(os.Environ(), "ADSERVER_CHILD=1", "ADSERVER_KEY=secret", "GORACE=halt_on_error=1")
		p.cmd.Stderr = os.Stderr
		_, err = p.cmd.StdinPipe()
		require.NoError(t, err)
		stdout, err := p.cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, p.cmd.Start())
		t.Cleanup(p.kill)
		line, err := bufio.NewReader(stdout).ReadString('\n')
		if err == nil {
			p.url = strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
			return p
		}
	}
	require.FailNow(t, "the server did not start")
	return nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	_ = p.cmd.Wait()
}

// post tries again after a 503, as an exchange would. It returns the status, or 0 after an error.
func (p *process) post(t *testing.T, path string, answer any) int {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		resp, err := http.Post(p.url+path, "", nil)
		if !assert.NoError(t, err) {
			return 0
		}
		if resp.StatusCode == http.StatusOK {
			assert.NoError(t, json.NewDecoder(resp.Body).Decode(answer))
		}
		assert.NoError(t, resp.Body.Close())
		if resp.StatusCode != http.StatusServiceUnavailable {
			return resp.StatusCode
		}
	}
	return http.StatusServiceUnavailable
}

func TestAFleetKeepsItsBudgetsAcrossARestart(t *testing.T) {
	const size, bidsEach, price = 3, 3, 2000
	redis := redistest.Start(t).Addr
	var fleet [size]*process
	for i := range fleet {
		fleet[i] = startProcess(t, redis)
	}

	paid := map[uint64]int64{} // by campaign, from what the exchange saw
	for round := range 3 {
		var bids [size][bidsEach]bid
		var bidders sync.WaitGroup
		for i, p := range fleet {
			bidders.Go(func() {
				for j := range bidsEach {
					// Each user is new, and all have the same candidates.
					user := ((round*size+i)*bidsEach + j) * segmentCount
					assert.Equal(t, http.StatusOK, p.post(t, fmt.Sprint("/bid?bidder=north&user=", user), &bids[i][j]))
				}
			})
		}
		bidders.Wait()

		if round == 1 { // with its bids open
			fleet[0].kill()
			fleet[0] = startProcess(t, redis)
		}
		for i := range bids {
			for j, b := range bids[i] {
				notice := "/loss?id=" + b.ID
				if (i+j+round)%4 != 3 {
					notice = fmt.Sprintf("/win?id=%s&price=%d", b.ID, price)
					paid[b.Campaign] += price
				}
				require.Equal(t, http.StatusNoContent, fleet[(i+j)%size].post(t, notice, nil))
				require.Equal(t, http.StatusNotFound, fleet[(i+j+1)%size].post(t, notice, nil), "a repeat")
			}
		}
	}

	require.Greater(t, len(paid), 2, "the dearest campaigns ran out")
	var reader *server
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		reader, err = newServer(t.Context(), config{redis: redis, noticeWait: noticeWait})
		require.NoError(c, err)
	}, time.Minute, 10*time.Millisecond)
	t.Cleanup(func() { assert.NoError(t, reader.budgets.Close()) })
	for campaign, total := range paid {
		assert.LessOrEqual(t, total, int64(smallBudget), "campaign %d overspent", campaign)
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			usage, err := reader.budgets.Usage(t.Context(), fmt.Sprint("campaign-", campaign))
			require.NoError(c, err)
			// It can be more, if the process that was killed had drawn money in advance.
			assert.GreaterOrEqual(c, usage[0].Used, total, "Redis forgot some of campaign %d", campaign)
		}, 30*time.Second, 10*time.Millisecond)
	}
}
