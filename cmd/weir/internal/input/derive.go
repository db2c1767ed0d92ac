package input

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/clientip"
)

// origins says which of a line's own cells the access log's columns are made from.
type origins struct {
	*dialect
	of                 [networkCell]int // by column: into the header's names, or absent
	date, client, took int
	tookUnit           time.Duration
}

func (d *dialect) locate(names []string) *origins {
	find := func(name string) int {
		if name == "" {
			return absent
		}
		return slices.Index(names, name)
	}
	o := &origins{dialect: d, date: find(d.date), client: find(d.client), took: absent}
	same := strings.EqualFold
	if d == &unknown {
		same = func(a, b string) bool { return normalName(a) == normalName(b) }
	}
	for c, fields := range d.fields {
		o.of[c] = absent
		for i := 0; i < len(fields) && o.of[c] == absent; i++ {
			o.of[c] = slices.IndexFunc(names, func(name string) bool { return same(name, fields[i]) })
		}
	}
	isEnd := o.of[timeCell] != find("start_time")
	for _, field := range d.took {
		if isEnd && o.took == absent {
			o.took, o.tookUnit = find(field.name), field.unit
		}
	}
	return o
}

// canMake reports whether the access log's column c can be made.
func (o *origins) canMake(c int) bool {
	switch {
	case c == ipCell || c == networkCell:
		return o.of[ipCell] != absent || o.dialect == &captured && o.of[forwardedCell] != absent
	case o.dialect == &unknown:
		return false
	}
	return o.of[c] != absent || o.sparse || c == userCell || c == forwardedCell
}

// ownCell returns one of the line's own cells, or nil.
func (r *rows) ownCell(i int) []byte {
	if i == absent || i >= len(r.cells) {
		return nil
	}
	return r.cells[i]
}

// derive makes the access log's column c.
func (r *rows) derive(c int) []byte {
	o := r.header.origins()
	if c == ipCell || c == networkCell {
		return r.client(c == networkCell)
	}
	switch cell := r.ownCell(o.of[c]); {
	case c == pathCell:
		return pathOf(cell)
	case c == timeCell && o.date != absent:
		return slices.Concat(r.ownCell(o.date), []byte(" "), cell)
	case c == timeCell:
		// Ten digits are seconds until 2286, so a longer count shows its own unit.
		whole := bytes.TrimSuffix(cell, []byte(".0"))
		if n := len(whole); (n == 13 || n == 16 || n == 19) && r.opts.TimeUnit == 0 && r.opts.TimeLayout == "" && allDigits(string(whole)) {
			return slices.Concat(whole[:10], []byte("."), whole[10:])
		}
		return cell
	case c == forwardedCell:
		return []byte(cmp.Or(r.forwarded(), "-"))
	case c == bytesCell && (len(cell) == 0 || string(cell) == "-"):
		return []byte("0")
	case len(cell) == 0 && c != methodCell:
		return []byte("-")
	default:
		return cell
	}
}

// forwarded returns the line's X-Forwarded-For as one list.
func (r *rows) forwarded() string {
	o := r.header.origins()
	cell := r.ownCell(o.of[forwardedCell])
	list := string(cell)
	var lines []string
	if bytes.HasPrefix(cell, []byte("[")) && json.Unmarshal(cell, &lines) == nil {
		list = strings.Join(lines, ", ")
	}
	for _, space := range o.spaces {
		list = strings.ReplaceAll(list, ","+space, ", ")
	}
	if list == "-" {
		return ""
	}
	return list
}

// peer returns who sent the line's request, and the X-Forwarded-For that they sent.
func (r *rows) peer() (peer, forwarded string) {
	forwarded = r.forwarded()
	o := r.header.origins()
	if found := r.ownCell(o.client); len(found) > 0 && (len(r.proxies) == 0 || forwarded == "") {
		// The producer's own answer stands, unless -trusted has a list to follow.
		return cutLast(string(found))
	}
	if o.of[ipCell] != absent {
		return string(r.ownCell(o.of[ipCell])), forwarded
	}
	// Envoy logs its peer only by adding it to the list.
	return cutLast(forwarded)
}

// cutLast splits a list of addresses before its last.
func cutLast(list string) (last, others string) {
	comma := strings.LastIndexByte(list, ',')
	return strings.TrimSpace(list[comma+1:]), list[:max(comma, 0)]
}

// took returns how long before the line's time its request began: 0 if the log does not say.
func (r *rows) took() time.Duration {
	o := r.header.origins()
	text := string(r.ownCell(o.took))
	if text == "" {
		return 0
	}
	unit := o.tookUnit
	if strings.Contains(text, ".") {
		unit = time.Second
	}
	took, _ := time.ParseDuration(text) // Caddy can write "1.5s"
	if n, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(n*float64(unit)) < float64(endOfTime) {
		took = time.Duration(math.Round(n * float64(unit)))
	}
	// A clock of whole seconds stays so. Otherwise 1 ms would move a request into the second before.
	if stamp := r.ownCell(o.of[timeCell]); bytes.ContainsRune(stamp, ':') && !bytes.ContainsRune(stamp, '.') {
		took = took.Truncate(time.Second)
	}
	return max(took, 0)
}

// isConnection reports whether the line is about a TCP connection: it has neither a method nor a status.
func (r *rows) isConnection() bool {
	o := r.header.origins()
	method, status := string(r.ownCell(o.of[methodCell])), string(r.ownCell(o.of[statusCell]))
	return o.of[methodCell] != absent && (method == "" || method == "-") && (status == "0" || status == "-")
}

// client returns the client's address or network. As for a server, a peer that is no
// address is its own key.
func (r *rows) client(network bool) []byte {
	peer, forwarded := r.peer()
	addr, ok := clientip.Parse(peer)
	if !ok {
		return []byte(peer)
	}
	r.seen.forwarded = r.seen.forwarded || forwarded != ""
	addr = r.proxies.Client(addr, []string{forwarded})
	if network {
		return []byte(clientip.Key(addr))
	}
	return addr.AppendTo(nil)
}
