package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
)

const maxBody = 16 << 10

var buffers = sync.Pool{New: func() any { return new([maxBody + 1]byte) }}

// readBody decodes r's body into the struct that into points to, or refuses r and returns false.
func readBody(w http.ResponseWriter, r *http.Request, into any) bool {
	buf := buffers.Get().(*[maxBody + 1]byte)
	defer buffers.Put(buf)
	var n int
	var err error
	for r.ContentLength <= maxBody && n <= maxBody && err == nil {
		var more int
		more, err = r.Body.Read(buf[n:])
		n += more
	}
	switch {
	case r.ContentLength > maxBody || n > maxBody:
		// Otherwise the server would wait for the rest before it answered.
		w.Header().Set("Connection", "close")
		refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d bytes", maxBody))
	case errors.Is(err, os.ErrDeadlineExceeded):
		refuse(w, http.StatusRequestTimeout, "the body came too slowly")
	case !errors.Is(err, io.EOF):
		refuse(w, http.StatusBadRequest, "reading the body: "+err.Error())
	default:
		err = decode(buf[:n], into)
		if err == nil {
			return true
		}
		refuse(w, http.StatusBadRequest, err.Error())
	}
	return false
}
