package proxy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"strconv"
	"time"

	"postern/internal/audit"
	"postern/internal/net/packet"
	"postern/internal/reason"
)

// Numbers from RFC 1928.
const (
	socksVersion = 5
	socksConnect = 1

	socksNoAuthentication = 0
	socksNoMethod         = 0xff

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksSucceeded   = 0
	socksNotAllowed  = 2
	socksUnreachable = 4
	socksRefused     = 5
	socksUnsupported = 7
)

func socksReply(code byte) []byte { return []byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0} }

// serveSOCKS carries a stream whose first byte, the version, has been read, and after it these.
func (st *stream) serveSOCKS(read []byte) {
	early := bytes.NewBuffer(read)
	command, host, port, err := readSOCKS(struct {
		io.Reader
		io.Writer
	}{io.MultiReader(early, st.client), st.client})
	_ = st.client.SetDeadline(time.Time{})
	e, code := st.plan, byte(socksNotAllowed)
	e.Kind = audit.Flow
	switch {
	case err != nil:
		st.session.Record(e.Refused(reason.Malformed))
		st.close()
		return
	case command != socksConnect:
		st.plan, code = e.Refused(reason.Unsupported), socksUnsupported
	default:
		st.plan = st.judgeTarget(host, port)
	}

	switch err := st.reach(); {
	case err == nil:
		st.becomeTunnel(string(socksReply(socksSucceeded)))
		st.serve(early.Bytes())
		return
	case errors.As(err, new(refusedError)):
	case fateOf(packet.TCP, err) == packet.Closed:
		code = socksRefused
	default:
		code = socksUnreachable
	}
	_, _ = st.client.Write(socksReply(code))
	st.linger()
	st.close()
}

// readSOCKS agrees on a method and reads the request, and not a byte more.
func readSOCKS(client io.ReadWriter) (command byte, host, port string, err error) {
	read := func(n byte) []byte {
		data := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(client, data)
		}
		return data
	}
	if methods := read(read(1)[0]); err != nil || !bytes.Contains(methods, []byte{socksNoAuthentication}) {
		_, _ = client.Write([]byte{socksVersion, socksNoMethod})
		return 0, "", "", errors.New("no method in common")
	}
	_, err = client.Write([]byte{socksVersion, socksNoAuthentication})
	head := read(4)
	switch size := map[byte]byte{socksIPv4: 4, socksIPv6: 16}[head[3]]; {
	case head[0] == socksVersion && size > 0:
		a, _ := netip.AddrFromSlice(read(size))
		host = a.String()
	case head[0] == socksVersion && head[3] == socksName:
		host = string(read(read(1)[0]))
	default:
		return 0, "", "", errors.New("not a SOCKS5 request")
	}
	port = strconv.Itoa(int(binary.BigEndian.Uint16(read(2))))
	return head[1], host, port, err
}
