package input

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var allColumns = Options{Key: "client id", Cost: "n"}

// readAll writes a row as "line: seconds key cost", and an error as its text.
func readAll(r io.Reader, format Format, opts Options) []string {
	src, err := Open(r, "f", format, opts)
	var out []string
	for err == nil {
		var row Row
		if row, err = src.Next(); err == nil {
			out = append(out, fmt.Sprintf("%d: %d %s %d", row.Line, row.Time/1e9, row.Key, row.Cost))
		} else if errors.As(err, new(*RowError)) {
			out, err = append(out, "skip "+err.Error()), nil
		}
	}
	if !errors.Is(err, io.EOF) {
		out = append(out, "stop "+err.Error())
	}
	return out
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const clean = "time,client id,n\n1,é,2\n3,b,4\n"
	utf16 := func(e unicode.Endianness) string {
		s, err := unicode.UTF16(e, unicode.UseBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		return s
	}
	for name, text := range map[string]string{
		"clean":           clean,
		"BOM":             "\uFEFF" + clean,
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"no last ending":  strings.TrimSpace(clean),
		"semicolons":      "sep=;\n" + strings.ReplaceAll(clean, ",", ";"),
		"tabs":            strings.ReplaceAll(clean, ",", "\t"),
		"bars":            strings.ReplaceAll(clean, ",", "|"),
		"blank rows":      "\n" + strings.ReplaceAll(clean, "\n", "\n,,\n  \n"),
		"spare cells":     "time,client id,n\n1,é,2,,\n3,b,4,\n",
		"padding":         " time , client id,n\n 1 , \"é\" ,2\u00a0\n3,\tb,\" 4\"\n",
		"title":           "Requests, by \"time\n\ntime\n" + clean,
		"header spelling": "TimeStamp,Client_ID,N\n1,é,2\n3,b,4\n",
		"joined exports":  "time,client id,n\n1,é,2\n\uFEFFn,time,client id\n4,3,b\n",
	} {
		var got []string
		for _, row := range readAll(strings.NewReader(text), CSV, allColumns) {
			_, row, _ = strings.Cut(row, ": ")
			got = append(got, row)
		}
		assert.Equal(t, []string{"1 é 2", "3 b 4"}, got, name)
	}
}

func TestRows(t *testing.T) {
	const (
		head  = "time,client id,n,note\n"
		quote = ": a quoted cell does not end with a quote"
		long  = ": the line is longer than 1 MiB"
	)
	sized := func(n int) string { return "1,a,1," + strings.Repeat("x", n-6) + "\r\n" }
	for name, tc := range map[string]struct {
		text string
		want []string
	}{
		"quoted":         {"1,\"a,\"\"b\",1\n", []string{`2: 1 a,"b 1`}},
		"cell of lines":  {"1,a,1,\"x\r\n\r\ny\"\r\n2,b,1\n", []string{"2: 1 a 1", "5: 2 b 1"}},
		"stray quote":    {"1,\"a,1\n2,b,1\n", []string{"skip f:2" + quote, "3: 2 b 1"}},
		"two strays":     {"1,a,1,\"x\n2,b,1,y\"\n", []string{"skip f:2" + quote, "3: 2 b 1"}},
		"invalid UTF-8":  {"1,\xff,1\n1,\xfe,1\n", []string{"2: 1 \xff 1", "3: 1 \xfe 1"}},
		"shifted":        {"1,a,1,234,x\n", []string{"skip f:2: the row has 5 cells and the header 4"}},
		"missing":        {"1,a\n1,,1\n", []string{`skip f:2: no value in column "n"`, `skip f:3: no value in column "client id"`}},
		"escape":         {"1,a,\x1b[2J\n", []string{`skip f:2: cost "\x1b[2J" is not a number`}},
		"long key":       {"1," + strings.Repeat("k", 4097) + ",1\n", []string{"skip f:2: the key has 4097 bytes, and a limiter takes at most 4096"}},
		"long lines":     {sized(maxLine) + sized(maxLine+1) + sized(5*maxLine) + "2,b,1", []string{"2: 1 a 1", "skip f:3" + long, "skip f:4" + long, "5: 2 b 1"}},
		"long last line": {strings.Repeat("x", 3*maxLine), []string{"skip f:2" + long}},
		"ambiguous":      {"1,a,1.234\n2,b,1\n", []string{`stop f:2: cost "1.234" ` + errMark.Error()}},
	} {
		for _, bom := range []string{"", "\uFEFF"} {
			assert.Equal(t, tc.want, readAll(strings.NewReader(bom+head+tc.text), CSV, allColumns), name)
		}
	}
}

func TestFirstCellMayHoldLines(t *testing.T) {
	got := readAll(strings.NewReader("client id,time,n\n\"a\nb\",1,2\n"), CSV, allColumns)
	assert.Equal(t, []string{"2: 1 a\nb 2"}, got)
}

func TestTSVNeedNotQuote(t *testing.T) {
	got := readAll(strings.NewReader("time\tclient id\tn\n1\t\"a\t1\n2\t\"b\"c\t1\n"), TSV, allColumns)
	assert.Equal(t, []string{`2: 1 "a 1`, `3: 2 "b"c 1`}, got)
}

func TestReadErrorIsNotTheEnd(t *testing.T) {
	r := io.MultiReader(strings.NewReader("time\n1\n"), iotest.ErrReader(io.ErrUnexpectedEOF))
	assert.Contains(t, readAll(r, CSV, Options{}), "stop f: unexpected EOF")
}

func TestBadHeaders(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "the file is empty",
		"Report\ntime;host;n\n1;a;1\n": `no column "client id" for -key; the columns are "time", "host", "n"`,
		"when,client id,n\n":           `no column "time" or "timestamp" for -time`,
		"time,timestamp,client id,n\n": "columns 1 and 2 could both be -time",
		"t\x00i\x00m\x00e\x00":         "UTF-16 without a byte-order mark",
	} {
		assert.Contains(t, strings.Join(readAll(strings.NewReader(text), CSV, allColumns), "\n"), want)
	}
}

func TestTimes(t *testing.T) {
	const at = 1700158620 * int64(time.Second) // 2023-11-16 18:17:00 UTC
	for _, tc := range []struct {
		opts  Options
		want  int64
		cells []string
	}{
		{Options{}, at, []string{
			"1700158620", "1,700,158,620", "1.70015862e9", "2023-11-16T18:17:00Z", "2023-11-16t18:17:00z", "2023-11-16 18:17",
			"2023-11-16T23:47:00+0530", "2023-11-16 19:17:00+01", "2023-11-16 18:17:00 UTC", "2023-11-16 19:17:00 +0100 CET",
			"[16/Nov/2023:13:17:00 -0500]", "2023/11/16 18:17:00", "16.11.2023 18:17:00",
			"Thu, 16 Nov 2023 18:17:00 GMT", "November 16, 2023 18:17", "20231116T181700Z",
		}},
		{Options{}, at, []string{"11/16/2023 6:17:00 pm"}}, // one file cannot also have day-first dates
		{Options{}, at + 1, []string{"1700158620.000000001", "1700158620,0000000019", "2023-11-16 18:17:00,000000001"}},
		{Options{}, 1234e6, []string{"1.234", "1,234"}},
		{Options{TimeUnit: time.Second}, 45246_76181e4, []string{"45246.76181"}},
		{Options{TimeUnit: time.Millisecond}, at + 5e5, []string{"1700158620000.5"}},
		{Options{TimeUnit: time.Microsecond}, at, []string{"1700158620000000"}},
		{Options{TimeUnit: time.Nanosecond}, at + 1, []string{"1700158620000000001"}},
		{Options{TimeLayout: "20060102150405"}, at, []string{"20231116181700"}},
		{Options{TimeLayout: "02/01/2006"}, int64(31 * 24 * time.Hour), []string{"01/02/1970"}},
	} {
		p := newTimeParser(tc.opts)
		for _, cell := range tc.cells {
			got, err := p.parse([]byte(cell), ';')
			require.NoError(t, err, cell)
			assert.Equal(t, tc.want, got, cell)
		}
	}
	for cell, want := range map[string]error{
		"01/02/2024 10:00:00": errAmbiguous, "1.2.2024": errAmbiguous, "45246.76181": errSerial, "1.70016E+09": errRounded,
		"1,234": errMark, "1700158620000": errTimeUnit, "1e999": errTimeUnit, "-1": errNegative, "NaN": errNotTime,
		"2023-11-16 18:17:00 GMT+3": errZone, "18:17:00": errNotTime, "2023-11-16 18:17:00 EST": errZone, "0001-01-01T00:00:00Z": errTimeRange,
	} {
		p := newTimeParser(Options{})
		_, err := p.parse([]byte(cell), ',')
		assert.ErrorIs(t, err, want, cell)
	}
}

func TestCosts(t *testing.T) {
	for cell, want := range map[string]int64{
		"0": 0, "+7": 7, "7.0": 7, "7,00": 7, "4,808": 4808, "4 808": 4808, "4\u202f808": 4808, "4'808": 4808, "4,808.0": 4808,
		"4.808,0": 4808, "1.234.567": 1234567, "4.808e3": 4808, "9223372036854775807": 1<<63 - 1,
	} {
		got, err := parseCost([]byte(cell), ',')
		require.NoError(t, err, cell)
		assert.Equal(t, want, got, cell)
	}
	for cell, want := range map[string]error{
		"1.000": errMark, "1,000": errMark, "1.5": errFraction, "-3": errNegative, "-": errNotNumber, ".": errNotNumber,
		"12 kB": errNotNumber, "1,23,4": errNotNumber, "9223372036854775808": errTooLarge,
	} {
		_, err := parseCost([]byte(cell), ';')
		assert.ErrorIs(t, err, want, cell)
	}
}

func FuzzTable(f *testing.F) {
	f.Add("1,\"a\r\n\"\"b\",2\r2023-11-16 18:17,\"c,1e3\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []Format{CSV, TSV} {
			rows := readAll(strings.NewReader("time,client id,n\n"+text), format, allColumns)
			require.LessOrEqual(t, len(rows), 1+strings.Count(text, "\n")+strings.Count(text, "\r"))
		}
	})
}
