package engine

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/engine/internal/snapshot"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// startSaving starts the timed saves. stop waits for them to end, and makes a last one.
func (e *Engine) startSaving() (stop func() error) {
	if e.saveEvery == 0 {
		return e.save
	}
	done, ticker := make(chan struct{}), time.NewTicker(e.saveEvery)
	var saving sync.WaitGroup
	saving.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				if err := e.save(); err != nil {
					e.onError(err)
				}
			}
		}
	})
	return func() error {
		ticker.Stop()
		close(done)
		saving.Wait()
		return e.save()
	}
}

func (e *Engine) save() error {
	if err := snapshot.Replace(e.snapshotPath, e.writeSnapshot); err != nil {
		return fmt.Errorf("engine: saving the snapshot %q: %w", e.snapshotPath, err)
	}
	return nil
}

// saver writes one snapshot.
type saver struct {
	*snapshot.Writer
	base int64

	// The numbers of the records written so far.
	settings   map[*binding]int
	allowances map[allowance]int
	lastMeter  *meter
	lastNumber int

	entries []state.Entry
}

// displacement is a listed tenant that has been set or, if set is nil, deleted.
type displacement struct{ set, listed *binding }

// writeSnapshot writes every key and tenant as it was at some moment during the call.
func (e *Engine) writeSnapshot(to io.Writer) error {
	e.changing.Lock()
	c := e.config.Load()
	ledgers := slices.Collect(maps.Values(c.ledgers))
	displaced := make(map[string]displacement, len(c.displaced))
	for id, listed := range c.displaced {
		set, _ := c.tenants.Load(id)
		displaced[id] = displacement{set, listed}
	}
	e.changing.Unlock()

	s := saver{base: e.clock.Now(), settings: map[*binding]int{nil: 0}, allowances: map[allowance]int{}}
	s.Writer = snapshot.NewWriter(to, e.clock.Origin().Add(time.Duration(s.base)))
	if err := s.addTenants(c, displaced); err != nil {
		return err
	}
	slices.SortFunc(ledgers, func(a, b *ledger) int { return strings.Compare(a.text, b.text) })
	for _, l := range ledgers {
		if l.id.family.Algorithm == inFlightLimit {
			continue
		}
		s.Ledger(l.text)
		if err := l.Export(s.addKey, s.Spill); err != nil {
			return err
		}
	}
	return s.Close()
}

func (s *saver) addTenants(c *config, displaced map[string]displacement) (err error) {
	add := func(id string, d displacement) error {
		s.Tenant(id, s.settingsOf(d.set), s.settingsOf(d.listed))
		return s.Spill()
	}
	for id, d := range displaced {
		if err := add(id, d); err != nil {
			return err
		}
	}
	c.tenants.Range(func(id string, b *binding) bool {
		if _, added := displaced[id]; b.set && !added {
			err = add(id, displacement{set: b})
		}
		return err == nil
	})
	return err
}

func (s *saver) settingsOf(b *binding) int {
	number, ok := s.settings[b]
	if !ok {
		number = s.Settings(snapshot.Settings(b.tenant()))
		s.settings[b] = number
	}
	return number
}

func (s *saver) allowanceOf(m *meter) int {
	if m != s.lastMeter {
		a := m.allowance
		if s.lastMeter, s.lastNumber = m, s.allowances[a]; s.lastNumber == 0 {
			s.lastNumber = s.Allowance(snapshot.Allowance{Limit: formatAllowance(a.Spec), Zone: a.cycle.zone, BillingDay: a.cycle.billingDay})
			s.allowances[a] = s.lastNumber
		}
	}
	return s.lastNumber
}

func (s *saver) addKey(key []byte, rule state.Rule, usage []state.Entry) {
	m := rule.(*meter)
	s.entries = s.entries[:0]
	for _, e := range usage {
		e.At -= s.base
		times := uint64(1)
		if m.allowance.Algorithm == spec.SlidingLog {
			// Each unit takes memory when it is read, so each takes room in the file.
			times, e.Num = e.Num, 1
		}
		for range times {
			s.entries = append(s.entries, e)
		}
	}
	s.Key(key, s.allowanceOf(m), s.entries)
}
