package freqcap_test

import (
	"bytes"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/freqcap"
)

func Example() {
	const advertiser, shoes, hats = 1, 10, 11
	caps, err := freqcap.New[string]([]freqcap.Item{
		{ID: advertiser, Caps: []freqcap.Cap{{N: 3, Per: 24 * time.Hour}}},
		{ID: shoes, Parent: advertiser, Caps: []freqcap.Cap{{N: 2, Per: time.Hour}}},
		{ID: hats, Parent: advertiser},
	}, freqcap.WithMaxUsers(1_000_000))
	if err != nil {
		log.Fatal(err)
	}

	candidates := []uint64{shoes, hats} // best first
	ok := make([]bool, len(candidates))
	for range 4 {
		caps.Filter("user-7", candidates, ok)
		for i, id := range candidates {
			if !ok[i] {
				continue
			}
			// Another request may have reached the cap since Filter.
			if _, taken := caps.Take("user-7", id); taken {
				fmt.Println("show", id)
				break
			}
		}
	}
	fmt.Println(ok)
	// Output:
	// show 10
	// show 10
	// show 11
	// [false false]
}

func ExampleCapper_Undo() {
	caps, err := freqcap.New[uint64]([]freqcap.Item{{ID: 1, Caps: []freqcap.Cap{{N: 1, Per: time.Hour}}}})
	if err != nil {
		log.Fatal(err)
	}
	bid, _ := caps.Take(7, 1)
	fmt.Println(caps.Capped(7, nil))
	caps.Undo(7, bid) // the auction was lost
	fmt.Println(caps.Capped(7, nil))
	// Output:
	// [1]
	// []
}

func ExampleCapper_Record() {
	once := []freqcap.Cap{{N: 1}} // in a lifetime
	caps, err := freqcap.New[uint64]([]freqcap.Item{{ID: 1, Caps: once}}, freqcap.WithRetention(30*24*time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	// Another server showed it a minute ago.
	if err := caps.Record(7, freqcap.Impression{ID: 1, At: time.Now().Add(-time.Minute)}); err != nil {
		log.Fatal(err)
	}
	_, ok := caps.Take(7, 1)
	fmt.Println(ok)
	caps.Forget(7)
	_, ok = caps.Take(7, 1)
	fmt.Println(ok)
	// Output:
	// false
	// true
}

func ExampleCapper_Update() {
	caps, err := freqcap.New[uint64]([]freqcap.Item{{ID: 1, Caps: []freqcap.Cap{{N: 5, Per: time.Hour}}}})
	if err != nil {
		log.Fatal(err)
	}
	caps.Take(7, 1)
	// The impression now counts for the new parent too.
	err = caps.Update([]freqcap.Item{
		{ID: 1, Parent: 2, Caps: []freqcap.Cap{{N: 5, Per: time.Hour}}},
		{ID: 2, Caps: []freqcap.Cap{{N: 1, Per: time.Hour}}},
	})
	fmt.Println(caps.Capped(7, nil), err)
	// Output: [2] <nil>
}

func ExampleCapper_WriteTo() {
	items := []freqcap.Item{{ID: 1, Caps: []freqcap.Cap{{N: 1, Per: time.Hour}}}}
	before, err := freqcap.New[string](items)
	if err != nil {
		log.Fatal(err)
	}
	before.Take("user-7", 1)
	var file bytes.Buffer
	if _, err := before.WriteTo(&file); err != nil {
		log.Fatal(err)
	}

	after, err := freqcap.New[string](items)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := after.ReadFrom(&file); err != nil {
		log.Fatal(err)
	}
	fmt.Println(after.Len(), after.Capped("user-7", nil))
	// Output: 1 [1]
}

func ExampleCapper_Put() {
	const advertiser, spring, summer = 1, 10, 11
	caps, err := freqcap.New[string]([]freqcap.Item{
		{ID: advertiser, Caps: []freqcap.Cap{{N: 3, Per: 24 * time.Hour}}},
		{ID: spring, Parent: advertiser},
	})
	if err != nil {
		log.Fatal(err)
	}
	caps.Take("user-7", spring)

	if err := caps.Put(freqcap.Item{ID: summer, Parent: advertiser}); err != nil {
		log.Fatal(err)
	}
	if err := caps.Retire(spring); err != nil {
		log.Fatal(err)
	}
	caps.Take("user-7", summer)
	fmt.Println(caps.Count("user-7", advertiser, time.Hour))
	// Output: 2
}
