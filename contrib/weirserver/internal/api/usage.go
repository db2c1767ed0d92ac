package api

import (
	"bufio"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/bits"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/engine"
)

const (
	defaultPageSize, maxPageSize = 10_000, 50_000
	// wholeList is the page size of a list that is streamed.
	wholeList = -1
	// maxListings bounds the memory of the lists that are being made. Further calls wait.
	maxListings = 2
	// stallTimeout is how long a client may take to read one part of a list.
	stallTimeout = 30 * time.Second
)

type usageQuery struct {
	filter   engine.Filter
	near     uint64 // a percentage
	csv      bool
	pageSize int
	from     position
}

func parseUsageQuery(r *http.Request) (usageQuery, error) {
	q := usageQuery{csv: strings.HasPrefix(r.Header.Get("Accept"), "text/csv")}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return q, err
	}
	for name, values := range query {
		if len(values) > 1 {
			return q, fmt.Errorf("%.60q %w", name, errTwice)
		}
		if err := q.set(name, values[0]); err != nil {
			return q, fmt.Errorf("%.60q %w", name, err)
		}
	}
	switch paging := query.Has("cursor"); {
	case q.pageSize == wholeList && paging:
		return q, errors.New(`"cursor" needs pages, so "page_size" cannot be all`)
	case q.pageSize == 0 && q.csv && !paging:
		q.pageSize = wholeList
	case q.pageSize == 0:
		q.pageSize = defaultPageSize
	}
	return q, nil
}

func (q *usageQuery) set(name, value string) (err error) {
	if value == "" {
		return errors.New("is empty") // the engine would take an empty tenant for all of them
	}
	switch name {
	case "limit":
		q.filter.Limit = value
	case "tenant":
		q.filter.Tenant = value
	case "period":
		q.filter.Closed = value == "closed"
		if !q.filter.Closed && value != "present" {
			return errors.New("must be present or closed")
		}
	case "format":
		q.csv = value == "csv"
		if !q.csv && value != "json" {
			return errors.New("must be json or csv")
		}
	case "near":
		q.near, err = strconv.ParseUint(value, 10, 32)
		if err != nil {
			return errors.New("must be a whole percentage, such as 80")
		}
	case "page_size":
		q.pageSize, err = strconv.Atoi(value)
		if value == "all" {
			q.pageSize = wholeList
		} else if err != nil || q.pageSize < 1 || q.pageSize > maxPageSize {
			return fmt.Errorf("must be from 1 to %d, or all", maxPageSize)
		}
	case "cursor":
		q.from, err = parseCursor(value)
		return err
	default:
		return errors.New("is not a known parameter (period, limit, tenant, near, format, page_size, cursor)")
	}
	return nil
}

// isNear reports whether Used is at least percent of Quota. The products may pass 64 bits.
func isNear(e *engine.Entry, percent uint64) bool {
	usedHigh, usedLow := bits.Mul64(uint64(e.Used), 100)
	markHigh, markLow := bits.Mul64(uint64(e.Quota), percent)
	return usedHigh > markHigh || usedHigh == markHigh && usedLow >= markLow
}

type entries = iter.Seq2[engine.Entry, error]

func (a *API) listUsage(w http.ResponseWriter, r *http.Request) {
	q, err := parseUsageQuery(r)
	if err != nil {
		refuse(w, http.StatusBadRequest, "the query: "+err.Error())
		return
	}
	if q.csv && !r.ProtoAtLeast(1, 1) {
		refuse(w, http.StatusHTTPVersionNotSupported, "CSV needs HTTP/1.1: in HTTP/1.0 a list that is cut short looks complete")
		return
	}
	out := &listWriter{w: w}
	out.setDeadline(time.Time{}) // a long list may take more than the server allows an answer
	select {
	case a.listings <- struct{}{}:
		defer func() { <-a.listings }()
	case <-r.Context().Done():
		fail(w, r.Context().Err())
		return
	}
	list := func(yield func(engine.Entry, error) bool) {
		for entry, err := range a.engine.Usages(r.Context(), q.filter) {
			if (err != nil || isNear(&entry, q.near)) && !yield(entry, err) {
				return
			}
		}
	}
	var cursor string
	if q.pageSize != wholeList {
		p, err := readPage(list, q.from, q.pageSize)
		if err != nil {
			fail(w, err)
			return
		}
		list, cursor = p.entries, p.cursor()
	}
	if cursor != "" {
		next := r.URL.Query()
		next.Set("cursor", cursor)
		w.Header().Set("Link", "<?"+next.Encode()+`>; rel="next"`)
	}
	sendList(out, list, q.csv, cursor)
}

// sendList answers an error with a problem if it still can, and otherwise breaks the connection.
func sendList(out *listWriter, list entries, asCSV bool, cursor string) {
	buffer := bufio.NewWriterSize(out, 64<<10)
	var err error
	if asCSV {
		out.contentType = "text/csv; charset=utf-8"
		err = writeCSV(buffer, list)
	} else {
		out.contentType = "application/json"
		err = writeJSON(buffer, list, cursor)
	}
	if err != nil && !out.started {
		fail(out.w, err)
		return
	}
	if err != nil && asCSV {
		// For a client that saves what it has got. The open quote makes the file invalid, as cut JSON is.
		_, _ = buffer.WriteString("\"ERROR: this list is not complete\n")
	}
	err = errors.Join(err, buffer.Flush())
	out.setDeadline(time.Now().Add(stallTimeout)) // for what net/http has yet to send
	if err != nil {
		slog.Warn("a list of usage was cut short", "error", err)
		_ = http.NewResponseController(out.w).Flush() // the connection is broken next
		panic(http.ErrAbortHandler)
	}
}

// listWriter starts the answer at its first write, and gives each write a deadline of its own.
type listWriter struct {
	w           http.ResponseWriter
	contentType string
	started     bool
}

func (l *listWriter) Write(p []byte) (int, error) {
	l.setDeadline(time.Now().Add(stallTimeout))
	defer l.setDeadline(time.Time{})
	if !l.started {
		l.started = true
		send(l.w, http.StatusOK, l.contentType, nil)
	}
	return l.w.Write(p)
}

func (l *listWriter) setDeadline(t time.Time) {
	_ = http.NewResponseController(l.w).SetWriteDeadline(t) // if it fails, the server's own deadline holds
}
