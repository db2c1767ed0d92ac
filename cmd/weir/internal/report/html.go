package report

import (
	_ "embed"
	"html/template"
	"io"
	"strconv"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

//go:embed report.html
var page string

// HTML writes r as one page, which has no script and loads nothing.
func HTML(w io.Writer, r *replay.Result) error {
	// One scale for the bars of all peaks, each of which is a multiple of its own limit.
	scale := 1.0
	for _, o := range r.Limits {
		if o.Peak != nil && o.N > 0 {
			scale = max(scale, float64(*o.Peak)/float64(o.N))
		}
	}
	t, err := template.New("report").Funcs(template.FuncMap{
		"summary": summary, "notes": notes, "percent": percent, "limitName": limitName, "keyName": keyName,
		"chart": newChart, "spendingChart": newSpendingChart, "span": span, "grouped": grouped, "shareRows": shareRows,
		"peakWidth": func(units, n int64) float64 { return percent(units, n) / scale },
	}).Parse(page)
	if err != nil {
		return err
	}
	return t.Execute(w, r)
}

// grouped writes 1234567 as 1,234,567.
func grouped(n int64) string {
	s := strconv.FormatInt(n, 10)
	for at := len(s) - 3; at > 0; at -= 3 {
		s = s[:at] + "," + s[at:]
	}
	return s
}
