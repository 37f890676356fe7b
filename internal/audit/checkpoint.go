package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"aead.dev/minisign"
)

// The reasons of checkpoints. A writer with a key begins with the first and ends with the last.
const (
	ReasonLogOpened = "log_opened"
	ReasonLogSigned = "log_signed"
	ReasonLogClosed = "log_closed"
)

const (
	// signInterval is how long a record can go unsigned.
	signInterval = 5 * time.Second
	// checkpointComment keeps a signature that the key made for another use from passing as a checkpoint's.
	checkpointComment = "postern audit checkpoint 1"
	// unlockedTries is how often a checkpoint is signed without the lock, and thrown away if a record came meanwhile.
	unlockedTries = 8
)

// keepSigning signs what is new at intervals, and at once after a kill.
func (l *Log) keepSigning(ctx context.Context) {
	ticks := time.NewTicker(signInterval)
	defer ticks.Stop()
	for {
		killed := false
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		case <-l.killed:
			killed = true
		}
		l.signNews()
		if l.spool != nil {
			l.spool.wake(killed)
		}
	}
}

func (l *Log) signNews() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tries := 0; l.err == nil && l.signed != l.chain.seq; tries++ {
		if tries == unlockedTries {
			l.checkpoint(ReasonLogSigned)
			return
		}
		record, _ := l.chain.next(checkpointEntry(ReasonLogSigned))
		l.mu.Unlock()
		text := sign(*l.options.Key, record)
		l.mu.Lock()
		if l.chain.seq+1 == record.Seq {
			l.putCheckpoint(text)
		}
	}
}

// checkpoint signs the chain as it is. The caller holds the lock.
func (l *Log) checkpoint(reason string) {
	record, _ := l.chain.next(checkpointEntry(reason))
	l.putCheckpoint(sign(*l.options.Key, record))
}

func (l *Log) putCheckpoint(text []byte) {
	if l.err != nil {
		return
	}
	l.put(text)
	if l.err != nil {
		l.tellFailure("")
	}
	l.signed = l.chain.seq
}

func checkpointEntry(reason string) Entry {
	return Entry{Decision: Decision{Kind: Checkpoint, Reason: reason}}
}

// sign returns a record's line with a signature of that line. Through prev, it covers all before it.
func sign(key minisign.PrivateKey, record Record) []byte {
	lines := strings.Split(string(minisign.SignWithComments(key, record.appendTo(nil), checkpointComment, "")), "\n")
	record.Signature = lines[1] + " " + lines[3]
	return record.appendTo(nil)
}

// ErrForged is a signature that names a trusted key, and does not fit.
var ErrForged = errors.New("its signature does not fit")

// CheckSignature says why none of the keys made a checkpoint, or returns nil.
func CheckSignature(text []byte, record Record, trusted []minisign.PublicKey) error {
	signed, isLast := bytes.CutSuffix(text, []byte(`,"signature":"`+record.Signature+`"}`))
	ofLine, ofComment, _ := strings.Cut(record.Signature, " ")
	if !isLast {
		return ErrForged
	}
	signature := fmt.Appendf(nil, "untrusted comment: \n%s\ntrusted comment: %s\n%s\n", ofLine, checkpointComment, ofComment)
	return checkSigned(slices.Concat(signed, []byte("}\n")), signature, checkpointComment, trusted)
}

func checkSigned(message, text []byte, comment string, trusted []minisign.PublicKey) error {
	var signature minisign.Signature
	if signature.UnmarshalText(text) != nil || signature.TrustedComment != comment {
		return ErrForged
	}
	i := slices.IndexFunc(trusted, func(key minisign.PublicKey) bool { return key.ID() == signature.KeyID })
	switch {
	case i < 0:
		return fmt.Errorf("it names the key %016X, which no --key is", signature.KeyID)
	case !minisign.Verify(trusted[i], message, text):
		return ErrForged
	}
	return nil
}
