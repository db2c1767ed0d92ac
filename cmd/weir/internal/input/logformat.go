package input

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// LogFormat is the layout of a text log's lines. Its columns have the names of nginx's variables.
type LogFormat struct {
	line  *regexp.Regexp // with a group for each variable that is a column
	names []string       // of the groups, and then the two parts of a request if it has one
}

// The patterns of values.
const (
	wordValue   = `\S*?`
	textValue   = `.*?`
	numberValue = `[-+.\d]+`
	timeValue   = `\d\S{9,}?(?: [-+]\d{4})?`
	// A quoted value ends at the first quote that is not escaped. Some producers do not escape
	// a client's quotes, so it ends at a later one if the line does not fit otherwise.
	quotedValue = `(?:[^"\\]|\\.)*?|.*?`
	// A request with such quotes must be three words, or it could take in the fields after it.
	quotedRequest = `[^"\\]*(?:\\.[^"\\]*)*|\S+ \S+ [^" ]*`
)

// valuePatterns has the variables whose form is known. Those that start with _ are not columns.
var valuePatterns = map[string]string{
	"start_time": timeValue, "time_local": timeValue, "time_iso8601": timeValue, "msec": numberValue,
	"status": numberValue, "bytes_sent": numberValue, "body_bytes_sent": numberValue, "remote_port": numberValue,
	"request_time": numberValue, "request_time_ms": numberValue, "request_time_us": numberValue,
	"_": `\S+`, "_number": `\d+`, "_spaces": ` +`, "_any": `.*`,
	"_syslog": `(?:[^"]*? )??`, "_captures": `(?:\{[^"]*\} )?`, "_close": `"|$`,
}

// apacheNames gives the variable for a directive, written without its % and its conditions.
var apacheNames = map[string]string{
	"h": "remote_addr", "a": "remote_addr", "{c}a": "realip_remote_addr", "{c}h": "realip_remote_addr", "u": "remote_user",
	"r": "request", "m": "request_method", "U": "uri", "q": "query_string", "s": "status", "v": "server_name", "V": "host",
	"b": "body_bytes_sent", "B": "body_bytes_sent", "O": "bytes_sent", "I": "request_length", "p": "server_port", "{remote}p": "remote_port",
	"T": "request_time", "{s}T": "request_time", "{ms}T": "request_time_ms", "{us}T": "request_time_us", "D": "request_time_us",
}

var (
	nginxVariable   = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)
	apacheDirective = regexp.MustCompile(`%[<>!,\d]*(\{[^}]*\})?[<>]?(\^\w\w|[a-zA-Z%])`)
	mayHaveSpaces   = regexp.MustCompile(`^(?:request$|remote_user$|uri$|(?:sent_)?http_|cookie_|proxy_add_)`)

	configWord    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|#.*|[^\s;\\]+`)
	onlyQuoted    = regexp.MustCompile(`(?s)^'|^".*"\s*;$|^"(?:[^"\\]|\\.)*"(?:\s+[\w-]+)?$`)
	configEscapes = strings.NewReplacer(`\"`, `"`, `\'`, `'`, `\t`, "\t", `\\`, `\`, "\\\n", "")
)

// ParseLogFormat reads the string of nginx's log_format or Apache's LogFormat, or the whole directive.
func ParseLogFormat(text string) (*LogFormat, error) {
	text = strings.TrimSpace(configEscapes.Replace(formatOf(strings.TrimSpace(text))))
	variable, read := nginxVariable, nginxValue
	if !variable.MatchString(text) {
		variable, read = apacheDirective, apacheValue
	}
	f := new(LogFormat)
	pattern := "^"
	for m := variable.FindStringSubmatch(text); m != nil; m = variable.FindStringSubmatch(text) {
		before, after, _ := strings.Cut(text, m[0])
		text = after
		name, value := read(m[1], m[2])
		if strings.HasSuffix(name, "_frac") {
			return nil, errors.New("a time in several directives cannot be read: log it with %t or %{msec}t")
		}
		value = cmp.Or(value, valuePattern(name, strings.HasSuffix(before, `"`)))
		if name[0] == '_' || slices.Contains(f.names, name) {
			value = "?:" + value
		} else {
			f.names = append(f.names, name)
		}
		pattern += regexp.QuoteMeta(before) + "(" + value + ")"
	}
	if captured.locate(f.names).of[timeCell] == absent {
		return nil, errors.New("want a format with a time: nginx's $time_local, $time_iso8601 or $msec, or Apache's %t; in a shell, put it in single quotes")
	}
	if slices.Contains(f.names, "request") {
		f.names = append(f.names, "request.method", "request.target")
	}
	pattern += regexp.QuoteMeta(text) + "$"
	var err error
	f.line, err = regexp.Compile(strings.TrimSuffix(pattern, "(?:.*)$")) // an end that always fits need not be read
	return f, err
}

// formatOf takes the format out of text that was pasted from a config file. Any other text is the format.
func formatOf(text string) string {
	words := configWord.FindAllString(text, -1)
	switch {
	case len(words) > 2 && words[0] == "log_format":
		words = words[2:]
	case len(words) > 1 && strings.EqualFold(words[0], "LogFormat"):
		words = words[1:2]
	case !onlyQuoted.MatchString(text):
		return text
	}
	var format strings.Builder
	for _, word := range words {
		switch {
		case len(word) > 1 && (word[0] == '"' || word[0] == '\''):
			format.WriteString(word[1 : len(word)-1])
		case word[0] != '#' && strings.ContainsAny(word, "$%"): // not a comment, a nickname or escape=json
			format.WriteString(word)
		}
	}
	return format.String()
}

func valuePattern(name string, quoted bool) string {
	switch {
	case valuePatterns[name] != "":
		return valuePatterns[name]
	case quoted && name == "request":
		return quotedRequest
	case quoted:
		return quotedValue
	case mayHaveSpaces.MatchString(name):
		return textValue
	case strings.HasPrefix(name, "upstream_"): // a list, if several servers were tried
		return wordValue + `(?:(?:,| :) \S+?)*`
	}
	return wordValue
}

func nginxValue(braced, bare string) (name, pattern string) {
	return strings.ToLower(braced + bare), ""
}

// apacheValue returns a directive's variable, and its pattern if the name does not give it.
func apacheValue(braced, letter string) (name, pattern string) {
	arg := strings.Trim(braced, "{}")
	switch letter {
	case "%":
		return "_", "%"
	case "q":
		return "query_string", `(?:\?\S*?)?`
	case "t":
		layout, isEnd := strings.CutPrefix(strings.TrimPrefix(arg, "begin:"), "end:")
		name = "start_time"
		if isEnd {
			name = "time_local"
		}
		switch {
		case strings.HasSuffix(layout, "_frac"):
			return layout, ""
		case layout == "":
			return name, `\[` + timeValue + `\]`
		}
		return name, fmt.Sprintf(`\S+?(?: +\S+?){%d}`, strings.Count(layout, " "))
	}
	prefix := map[string]string{"i": "http_", "o": "sent_http_", "C": "cookie_"}[letter]
	own := prefix + strings.ToLower(strings.ReplaceAll(arg, "-", "_"))
	return cmp.Or(apacheNames[braced+letter], own, "_"+letter), ""
}

// split puts the values of a line into cells, if the line fits.
func (f *LogFormat) split(line []byte, cells *record) bool {
	groups := f.line.FindSubmatch(line)
	if groups == nil {
		return false
	}
	*cells = append((*cells)[:0], groups[1:]...)
	if i := slices.Index(f.names, "request"); i >= 0 {
		method, target := cutWord((*cells)[i])
		*cells = append(*cells, method, target)
	}
	return true
}
