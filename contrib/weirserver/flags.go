package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/weir/weir/contrib/weirserver/internal/api"
	"github.com/weir/weir/contrib/weirserver/internal/envoy"
	"github.com/weir/weir/internal/version"
)

const (
	tokenVariable      = "WEIRSERVER_TOKEN"
	adminTokenVariable = "WEIRSERVER_ADMIN_TOKEN"
)

const usage = `Usage:
  weirserver -policy FILE      [-snapshot FILE | -redis URL [-advance 100ms]]
  weirserver -envoy-config DIR [-snapshot FILE | -redis URL]

The policy, the configuration and the certificate are read again when they change,
and on SIGHUP.
SIGTERM fails the health checks, drains for up to 5s, and saves.
With -envoy-config, envoyproxy/ratelimit's switches are read from the environment.

Who is answered:
                            on a loopback address   on any other address
  /v1/take, peek, charge,   anyone*                 the token; with none set,
    settle, cancel, extend                            nobody
  -admin                    anyone**                the admin token; with no token,
                                                      weirserver does not start
  Envoy's gRPC, /json       anyone                  -trusted peers, with no token;
                                                      -grpc needs -trusted to start
  /v1/auth                  anyone, with no token; only a -trusted peer's headers count
  health checks             anyone

  * Once a token is set, by -token-file or ` + tokenVariable + `, it is needed here too,
    as "Authorization: Bearer TOKEN". A tenant, subject or label header on /v1/auth then
    needs it as well, there or as "Weir-Token: TOKEN".
  ** Once either token is set, administration needs the admin token, which is set by
    -admin-token-file or ` + adminTokenVariable + `. /metrics takes either.

The /v1 decision routes, /json and -admin refuse a foreign Origin and, on a loopback
address, a Host other than localhost or a loopback address.

Flags:
`

// config is a command line that has been checked.
type config struct {
	policy, envoyConfig string
	api                 api.Config
	envoy               envoy.Options

	backendConfig
	// engineMemory bounds the bytes of the engine's keys and grants. 0 leaves the engine's default.
	engineMemory int64

	http, grpc, admin endpoint
	tlsCert, tlsKey   string
	token, adminToken string
	maxMemory         byteSize // 0 if the flag is not given

	readTimeout, shutdownDelay time.Duration
}

// An endpoint is resolved once, so that the address that was judged is the one that is bound.
type endpoint struct {
	addr    *net.TCPAddr // nil if the listener is off
	exposed bool         // other machines may reach it
}

func (e *endpoint) String() string {
	if e.addr == nil {
		return ""
	}
	return e.addr.String()
}

func (e *endpoint) Set(s string) error {
	*e = endpoint{}
	if s == "" {
		return nil
	}
	addr, err := net.ResolveTCPAddr("tcp", s)
	if err != nil {
		return fmt.Errorf("want HOST:PORT: %w", err)
	}
	*e = endpoint{addr: addr, exposed: !addr.IP.IsLoopback()}
	return nil
}

func loopback(port int) endpoint {
	return endpoint{addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}}
}

// parseFlags binds nothing. For -help and -version it writes to help, and returns flag.ErrHelp.
func parseFlags(args []string, getenv func(string) string, help io.Writer) (*config, error) {
	c := &config{http: loopback(8080), grpc: loopback(8081), admin: loopback(6070)}
	fs := flag.NewFlagSet("weirserver", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	c.define(fs)
	tokenFile := fs.String("token-file", "", "`file` that holds the callers' bearer token, in place of "+tokenVariable+"; read once")
	adminTokenFile := fs.String("admin-token-file", "", "`file` that holds the bearer token for administration, in place of "+adminTokenVariable+"; read once")
	showVersion := fs.Bool("version", false, "print the version, and exit")
	if err := fs.Parse(args); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			_, _ = io.WriteString(help, usage)
			fs.SetOutput(help)
			fs.PrintDefaults()
		}
		return nil, err
	}
	if *showVersion {
		_, _ = fmt.Fprintln(help, "weirserver", version.String())
		return nil, flag.ErrHelp
	}
	if fs.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: weirserver takes only flags", fs.Arg(0))
	}
	var err error
	c.token, err = readToken("-token-file", *tokenFile, tokenVariable, getenv)
	if err != nil {
		return nil, err
	}
	c.adminToken, err = readToken("-admin-token-file", *adminTokenFile, adminTokenVariable, getenv)
	if err != nil {
		return nil, err
	}
	if err := checkNeeds(fs, frontNeeds); err != nil {
		return nil, err
	}
	if err := c.checkBackend(fs); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	if c.api.Trusted == nil {
		// Not all of 127.0.0.0/8: an Istio sidecar passes on every peer's calls from 127.0.0.6.
		c.api.Trusted = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("::1/128")}
	}
	return c, nil
}

func (c *config) define(fs *flag.FlagSet) {
	fs.StringVar(&c.policy, "policy", "", "weir policy `file` to serve")
	fs.StringVar(&c.envoyConfig, "envoy-config", "", "`directory` of envoyproxy/ratelimit's YAML files to serve")

	c.defineBackend(fs)

	fs.Var(&c.http, "http", "`address` for decisions and /healthcheck; port 0 picks one, and \"\" is off")
	fs.Var(&c.grpc, "grpc", "`address` for Envoy's protocol, health and reflection")
	fs.Var(&c.admin, "admin", "`address` for administration, /metrics and /debug/pprof/")
	fs.StringVar(&c.tlsCert, "tls-cert", "", "PEM `file` of the certificate chain; all listeners then speak only TLS")
	fs.StringVar(&c.tlsKey, "tls-key", "", "PEM `file` of the certificate's key")
	fs.Var(&c.maxMemory, "max-memory", "`size` of the memory budget, such as 512MiB (default: GOMEMLIMIT, or else the cgroup's limit, or else the machine's memory)")
	fs.DurationVar(&c.readTimeout, "read-timeout", 5*time.Second, "longest that a client may take to send a request")
	fs.DurationVar(&c.shutdownDelay, "shutdown-delay", 0, "time to go on serving after SIGTERM, while unhealthy, so that a load balancer notices")

	fs.Func("trusted", "`CIDR` or address of the proxies; repeatable, and replaces the default, which is 127.0.0.1 and ::1", c.addTrusted)
	fs.Func("tenant-header", "`name` of the header that gives /v1/auth the tenant (default: the client's address is the tenant)", func(s string) error {
		c.api.TenantHeader = s
		return checkHeaderName(s)
	})
	fs.Func("subject-header", "`name` of the header that gives /v1/auth the subject", func(s string) error {
		c.api.SubjectHeader = s
		return checkHeaderName(s)
	})
	fs.Func("label-header", "`LABEL=NAME` of a header that gives /v1/auth a label; repeatable", c.addLabelHeader)
}

func (c *config) addTrusted(s string) error {
	p, err := netip.ParsePrefix(s)
	if addr, addrErr := netip.ParseAddr(s); addrErr == nil {
		p, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return errors.New("want a network such as 10.0.0.0/8, or an address")
	}
	if p.Addr().Is4In6() {
		return errors.New("write an IPv4 network in IPv4's form")
	}
	c.api.Trusted = append(c.api.Trusted, p.Masked())
	return nil
}

func (c *config) addLabelHeader(s string) error {
	label, name, ok := strings.Cut(s, "=")
	if !ok || label == "" {
		return errors.New("want LABEL=NAME, such as model=X-Model")
	}
	if _, twice := c.api.LabelHeaders[label]; twice {
		return fmt.Errorf("the label %q has a header already", label)
	}
	if c.api.LabelHeaders == nil {
		c.api.LabelHeaders = map[string]string{}
	}
	c.api.LabelHeaders[label] = name
	return checkHeaderName(name)
}

var (
	headerName  = regexp.MustCompile("^[0-9A-Za-z!#$%&'*+.^_`|~-]+$")
	bearerToken = regexp.MustCompile(`^[!-~]+$`)
)

func checkHeaderName(s string) error {
	if !headerName.MatchString(s) {
		return errors.New("want a header's name, such as X-Tenant")
	}
	return nil
}

// readToken returns "" if no token is set. Its errors never quote one.
func readToken(flagName, file, variable string, getenv func(string) string) (string, error) {
	source, token := variable, getenv(variable)
	if file != "" {
		data, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("%s: %w", flagName, err)
		}
		source, token = flagName, string(data)
	} else if token == "" {
		return "", nil
	}
	token = strings.TrimSpace(token)
	if !bearerToken.MatchString(token) {
		return "", fmt.Errorf("%s must hold one token, of printable ASCII with no spaces", source)
	}
	return token, nil
}

func isGiven(fs *flag.FlagSet, name string) (given bool) {
	fs.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

var frontNeeds = map[string][]string{
	"tenant-header": {"policy"}, "subject-header": {"policy"}, "label-header": {"policy"},
	"tls-cert": {"tls-key"}, "tls-key": {"tls-cert"},
}

// checkNeeds refuses a flag that would have no effect without those that it needs.
func checkNeeds(fs *flag.FlagSet, needs map[string][]string) (err error) {
	fs.Visit(func(f *flag.Flag) {
		for _, other := range needs[f.Name] {
			if err == nil && fs.Lookup(other).Value.String() == "" {
				err = fmt.Errorf("-%s needs -%s", f.Name, other)
			}
		}
	})
	return err
}

func (c *config) check() error {
	switch {
	case c.policy == "" && c.envoyConfig == "":
		return errors.New("give -policy FILE or -envoy-config DIR")
	case c.policy != "" && c.envoyConfig != "":
		return errors.New("give -policy or -envoy-config, not both")
	case c.readTimeout <= 0:
		return errors.New("-read-timeout must be above 0")
	case c.shutdownDelay < 0:
		return errors.New("-shutdown-delay must not be negative")
	case c.http.addr == nil && c.grpc.addr == nil:
		return errors.New("-http and -grpc are both off, so nothing could ask for a decision")
	case c.token != "" && c.token == c.adminToken:
		return errors.New("the admin token must differ from the callers' token, or every caller could administer")
	case c.admin.exposed && c.token == "" && c.adminToken == "":
		return fmt.Errorf("-admin %s is not a loopback address, so it needs a token: set -admin-token-file or %s", &c.admin, adminTokenVariable)
	// Envoy lets traffic through when it is refused, so this mistake would not be noticed.
	case c.grpc.exposed && c.api.Trusted == nil:
		return fmt.Errorf("-grpc %s is not a loopback address, and its callers may charge anyone: name Envoy's network with -trusted CIDR", &c.grpc)
	}
	return nil
}
