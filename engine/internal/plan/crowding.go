package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// checkCrowding refuses entries that are sure to give some request too many limits. It
// compares routes as they are written, and leaves out the limits that depend on labels.
func checkCrowding(path []string, entries []Entry) error {
	var always []*Entry
	byRoute := map[string][]*Entry{}
	for i := range entries {
		e := &entries[i]
		if e.always() {
			always = append(always, e)
		}
		for j := 0; j < len(e.Routes) && len(e.When)+len(e.ExceptRoutes) == 0; j++ {
			route := strings.TrimRight(e.Routes[j], "/")
			byRoute[route] = append(byRoute[route], e)
		}
	}
	err := checkLoad(path, always, "every request")
	for _, route := range slices.Sorted(maps.Keys(byRoute)) {
		if err != nil {
			break
		}
		load := slices.Clone(always)
		for end := len(route); end >= 0; end = strings.LastIndexByte(route[:end], '/') {
			load = append(load, byRoute[route[:end]]...)
		}
		err = checkLoad(path, load, "the route "+strconv.Quote(route))
	}
	return err
}

// checkLoad takes the entries of one request, of which some may be repeated.
func checkLoad(path []string, entries []*Entry, request string) error {
	all, weighted := map[*Entry]bool{}, map[*Entry]bool{}
	for _, e := range entries {
		if all[e] = true; e.Weighted || e.Cost != "" {
			weighted[e] = true
		}
	}
	if len(all) <= MaxChecks && len(weighted) <= maxWeighted {
		return nil
	}
	return Mistaken(path, "%d limits apply to %s, %d of them weighted: the most is %d, and %d weighted",
		len(all), request, len(weighted), MaxChecks, maxWeighted)
}
