package opening

import "golang.org/x/crypto/cryptobyte"

const (
	recordAlert         = 21
	recordHandshake     = 22
	recordHeader        = 5
	typeClientHello     = 1
	extensionServerName = 0
)

// classifyTLS joins records until they hold the first handshake message.
func classifyTLS(data []byte) (Kind, string) {
	var handshake []byte
	for len(data) >= recordHeader {
		length := int(data[3])<<8 | int(data[4])
		if data[0] != recordHandshake || length == 0 {
			return Malformed, ""
		}
		if len(data) < recordHeader+length {
			break
		}
		if record := data[recordHeader:][:length:length]; handshake == nil {
			handshake = record
		} else {
			handshake = append(handshake, record...)
		}
		data = data[recordHeader+length:]
		if handshake[0] != typeClientHello {
			return Malformed, ""
		}
		var hello cryptobyte.String
		if message := cryptobyte.String(handshake[1:]); message.ReadUint24LengthPrefixed(&hello) {
			if name, ok := serverName(hello); ok && message.Empty() {
				return TLS, name
			}
			return Malformed, ""
		}
	}
	return Partial, ""
}

// classifyOddTLS looks for a ClientHello behind an alert, or under a version that
// TLS never had. No client sends one, but some servers would read its name.
// Until all of it is there, the bytes may as well be another protocol's.
func classifyOddTLS(data []byte) Kind {
	const alertLength = 2
	var handshake []byte
	for len(data) >= recordHeader {
		length := int(data[3])<<8 | int(data[4])
		body := data[recordHeader:min(len(data), recordHeader+length)]
		switch {
		case data[0] == recordHandshake && length > 0:
			handshake = append(handshake, body...)
		case data[0] != recordAlert || length != alertLength:
			return Opaque
		}
		if len(handshake) > 0 {
			var hello cryptobyte.String
			if message := cryptobyte.String(handshake[1:]); handshake[0] != typeClientHello {
				return Opaque
			} else if message.ReadUint24LengthPrefixed(&hello) {
				return Malformed
			}
		}
		data = data[recordHeader+len(body):]
	}
	return Unsure
}

// serverName refuses a hello with more than one name, since a server might
// choose another than the one that was judged.
func serverName(hello cryptobyte.String) (name string, ok bool) {
	const versionAndRandom = 2 + 32
	var skipped, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&skipped) ||
		!hello.ReadUint16LengthPrefixed(&skipped) || !hello.ReadUint8LengthPrefixed(&skipped) {
		return "", false
	}
	if !hello.Empty() && (!hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty()) {
		return "", false
	}
	for !extensions.Empty() {
		var kind uint16
		var body, list, host cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return "", false
		}
		if kind != extensionServerName {
			continue
		}
		var nameType uint8
		if name != "" || !body.ReadUint16LengthPrefixed(&list) || !list.ReadUint8(&nameType) || nameType != 0 ||
			!list.ReadUint16LengthPrefixed(&host) || host.Empty() || !list.Empty() || !body.Empty() {
			return "", false
		}
		name = string(host)
	}
	return name, true
}
