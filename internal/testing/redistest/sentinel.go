package redistest

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// MasterName is what a Group's Sentinel calls it.
const MasterName = "main"

// Group is a primary and its replica, watched by one Sentinel. The Sentinel waits ten minutes
// before it acts by itself, so a slow machine causes no failover.
type Group struct {
	Primary, Replica, Sentinel *Server
}

// StartGroup runs a Group whose two data servers have these lines of configuration.
func StartGroup(tb testing.TB, config ...string) *Group {
	tb.Helper()
	g := &Group{Primary: Start(tb, append([]string{"repl-diskless-sync-delay 0"}, config...)...)}
	primary := strings.Replace(g.Primary.Addr, ":", " ", 1)
	g.Replica = Start(tb, append([]string{"replicaof " + primary}, config...)...)
	g.Replica.await("INFO replication", "master_link_status:up")
	g.Sentinel = StartSentinel(tb,
		"sentinel monitor "+MasterName+" "+primary+" 1",
		"sentinel down-after-milliseconds "+MasterName+" 600000")
	g.Sentinel.await("SENTINEL REPLICAS "+MasterName, "master-link-status\r\n$2\r\nok")
	return g
}

// Failover kills the primary, once the replica has all that was written before the call.
// It returns when the Sentinel names the replica as the primary. A Group can do it once.
func (g *Group) Failover() {
	// WAIT covers only what came before its own connection's last write.
	g.Primary.await("SET redistest 1\r\nDEL redistest\r\nWAIT 1 1000", "+OK\r\n:1\r\n:1\r\n")
	g.Primary.Kill()
	g.Sentinel.await("SENTINEL FAILOVER "+MasterName, "+OK")
	_, port, _ := net.SplitHostPort(g.Replica.Addr)
	g.Sentinel.await("SENTINEL GET-MASTER-ADDR-BY-NAME "+MasterName, port)
	g.Primary, g.Replica = g.Replica, nil
}

// await repeats commands until their replies hold want.
func (s *Server) await(commands, want string) {
	s.tb.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		replies := s.ask(commands)
		if strings.Contains(replies, want) {
			return
		}
		if time.Now().After(deadline) {
			s.tb.Fatalf("%q got %q, want %q in it", commands, replies, want)
		}
	}
}

// ask returns the raw replies to commands, or the text of an error.
func (s *Server) ask(commands string) string {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	// The reply to PING marks the end.
	if _, err := io.WriteString(conn, commands+"\r\nPING\r\n"); err != nil {
		return err.Error()
	}
	var replies []byte
	for chunk := make([]byte, 4096); !strings.HasSuffix(string(replies), "+PONG\r\n"); {
		n, err := conn.Read(chunk)
		if err != nil {
			return err.Error()
		}
		replies = append(replies, chunk[:n]...)
	}
	return string(replies)
}
