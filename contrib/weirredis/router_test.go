package weirredis_test

import (
	"bufio"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
)

// newRouter starts a proxy that sends each command to the shard of its first key's hash tag,
// and never looks at the other keys. It speaks RESP2. If it is strict, it refuses every command
// that has no key, except PING. Otherwise the first shard answers those.
func newRouter(t *testing.T, strict bool, shards ...string) (addr string) {
	return listenOnLoopback(t, func(client net.Conn) {
		var servers []net.Conn
		var replies []*bufio.Reader
		for _, shard := range shards {
			server, err := net.Dial("tcp", shard)
			if err != nil {
				return
			}
			defer func() { _ = server.Close() }()
			servers = append(servers, server)
			replies = append(replies, bufio.NewReader(server))
		}
		for commands := bufio.NewReader(client); ; {
			command, err := readMessage(commands)
			if err != nil {
				return
			}
			name := strings.ToLower(command.words[0])
			key, hasKey := firstKey(name, command.words)
			if name == "hello" || strict && !hasKey && name != "ping" {
				_, _ = io.WriteString(client, "-ERR unknown command '"+name+"'\r\n")
				continue
			}
			shard := int(crc32.ChecksumIEEE([]byte(routingTag(key))) % uint32(len(shards)))
			_, _ = servers[shard].Write(command.raw)
			reply, err := readMessage(replies[shard])
			if err != nil {
				return
			}
			_, _ = client.Write(reply.raw)
		}
	})
}

func firstKey(name string, words []string) (key string, ok bool) {
	switch name {
	case "eval", "evalsha":
		if words[2] != "0" {
			return words[3], true
		}
	case "get", "set", "del", "exists":
		return words[1], true
	}
	return "", false
}

func routingTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// message is a command or a reply in RESP2.
type message struct {
	raw   []byte
	words []string // its bulk strings
}

func readMessage(r *bufio.Reader) (message, error) {
	var m message
	for values := 1; values > 0; values-- {
		line, err := r.ReadString('\n')
		if err != nil {
			return m, err
		}
		m.raw = append(m.raw, line...)
		size, _ := strconv.Atoi(strings.TrimSpace(line[1:]))
		switch {
		case line[0] == '*' && size > 0:
			values += size
		case line[0] == '$' && size >= 0:
			word := make([]byte, size+len("\r\n"))
			if _, err := io.ReadFull(r, word); err != nil {
				return m, err
			}
			m.raw = append(m.raw, word...)
			m.words = append(m.words, string(word[:size]))
		}
	}
	return m, nil
}
